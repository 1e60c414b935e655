-- Counts the words in a folder of UTF-8 text files, a file to a worker, and checks the answer against a plain loop.
-- Usage: lua5.4 examples/word_count.lua [folder]      (by default, the project's docs/)
local luapool = require "luapool"

---@param message string
local function fail(message)
  io.stderr:write("word_count: ", message, "\n")
  os.exit(1, true)
end

-- Lua's own `lower` and `%a` know only ASCII. This covers the capitals of Latin-1, Greek and Cyrillic too.
---@param character string One beyond ASCII.
---@return string folded A small letter, an apostrophe, or a space for a sign such as a dash or a byte order mark.
local function fold(character)
  local code = utf8.codepoint(character)
  local function within(first, last) return code >= first and code <= last end
  if code == 0x2019 then return "'" end
  if code < 0xC0 or code == 0xD7 or code == 0xF7 or within(0x2000, 0x303F) or code >= 0xFE00 then return " " end
  if within(0xC0, 0xDE) or within(0x391, 0x3AB) or within(0x410, 0x42F) then return utf8.char(code + 32) end
  return character
end

-- An ordinary function: it travels to the workers together with `fold`, which it captures.
---@param path string
---@return table<string, integer>|false counts False if the file is not UTF-8 text.
local function count_words(path)
  local file <close> = assert(io.open(path, "rb"))
  local text = assert(file:read("a"))
  if not utf8.len(text) or text:find("\0", 1, true) then return false end
  local counts = {}
  for word in text:lower():gsub("[\xC2-\xF4][\x80-\xBF]*", fold):gmatch("[a-z\x80-\xFF][a-z\x80-\xFF']*") do
    word = word:gsub("'+$", "")
    counts[word] = (counts[word] or 0) + 1
  end
  return counts
end

---@param folder string
---@return string[] paths The files at any depth, hidden ones aside.
local function list_files(folder)
  local quoted = "'" .. folder:gsub("^[^/]", "./%0"):gsub("'", [['\'']]) .. "'"
  if not os.execute("test -d " .. quoted) then fail("there is no folder " .. folder) end
  local find = assert(io.popen("cd " .. quoted .. " && find . -name '.?*' -prune -o -type f -print0"))
  local paths = {}
  for name in find:read("a"):gmatch("%./([^\0]+)") do
    paths[#paths + 1] = folder:gsub("/+$", "") .. "/" .. name
  end
  if not find:close() then fail("cannot list all of " .. folder) end
  if #paths == 0 then fail("there are no files in " .. folder) end
  table.sort(paths)
  return paths
end

---@param per_file (table<string, integer>|false)[]
---@return string[] words The most frequent first.
---@return table<string, integer> totals
local function rank(per_file)
  local words, totals = {}, {}
  for _, counts in ipairs(per_file) do
    for word, count in pairs(counts or {}) do
      if not totals[word] then words[#words + 1] = word end
      totals[word] = (totals[word] or 0) + count
    end
  end
  table.sort(words, function(a, b) return totals[a] > totals[b] or totals[a] == totals[b] and a < b end)
  return words, totals
end

local paths = list_files(arg[1] or (arg[0]:match("^.*/") or "") .. "../docs")

local pool <close> = luapool.new() -- a worker for each CPU
local ok, parallel = pcall(pool.map, pool, count_words, paths)
if not ok then fail(parallel.value or parallel.message) end

local sequential, files = {}, 0
for i, path in ipairs(paths) do
  sequential[i] = count_words(path)
  if sequential[i] then files = files + 1 else io.stderr:write("word_count: skipped ", path, ": not UTF-8 text\n") end
end
if files == 0 then fail("none of the files is UTF-8 text") end

local words, totals = rank(parallel)
local expected_words, expected = rank(sequential)
local sum = 0
for i = 1, math.max(#words, #expected_words) do
  local word = words[i]
  if word ~= expected_words[i] or totals[word] ~= expected[word] then fail("the two counts differ") end
  sum = sum + totals[word]
  if i <= 10 then print(("%7d  %s"):format(totals[word], word)) end
end
print(("%d words, %d different, in %d file%s; a sequential count agrees"):format(
  sum, #words, files, files == 1 and "" or "s"))
