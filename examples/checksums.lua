-- Prints the SHA-256 of each file in a tree, in a form that `sha256sum --check` reads. Hashing starts while the tree
-- is still being walked. Symbolic links inside it are not followed. Needs LuaFileSystem.
-- Usage: lua5.4 examples/checksums.lua [folder]      (by default, the examples)
local luapool = require "luapool"
local lfs = require "lfs"

-- ---- SHA-256, as in FIPS 180-4 ----

local MASK, BLOCK_FORMAT = 0xFFFFFFFF, ">" .. ("I4"):rep(16)

---@param count integer
---@param degree integer
---@return integer[] fractions The first 32 fractional bits of that root of each of the first primes.
local function root_fractions(count, degree)
  local fractions, candidate = {}, 1
  while #fractions < count do
    candidate = candidate + 1
    local divisor = 2
    while candidate % divisor ~= 0 do
      divisor = divisor + 1
    end
    if divisor == candidate then fractions[#fractions + 1] = math.floor(candidate ^ (1 / degree) % 1 * 2 ^ 32) end
  end
  return fractions
end

local INITIAL, ROUND = root_fractions(8, 2), root_fractions(64, 3)

-- A word that is doubled into 64 bits rotates by a plain shift.
---@param state integer[] Updated in place.
---@param data string Only its whole blocks of 64 bytes are used.
local function absorb(state, data)
  for position = 1, #data - 63, 64 do
    local w = { string.unpack(BLOCK_FORMAT, data, position) }
    for i = 17, 64 do
      local x, y = w[i - 15], w[i - 2]
      local xx, yy = x << 32 | x, y << 32 | y
      w[i] = w[i - 16] + (xx >> 7 ~ xx >> 18 ~ x >> 3) + w[i - 7] + (yy >> 17 ~ yy >> 19 ~ y >> 10) & MASK
    end
    local a, b, c, d, e, f, g, h = table.unpack(state)
    for i = 1, 64 do
      local aa, ee = a << 32 | a, e << 32 | e
      local first = h + (ee >> 6 ~ ee >> 11 ~ ee >> 25) + (e & f ~ ~e & g) + ROUND[i] + w[i]
      local second = (aa >> 2 ~ aa >> 13 ~ aa >> 22) + (a & b ~ a & c ~ b & c)
      a, b, c, d, e, f, g, h = first + second & MASK, a, b, c, d + first & MASK, e, f, g
    end
    for i, word in ipairs { a, b, c, d, e, f, g, h } do
      state[i] = state[i] + word & MASK
    end
  end
end

-- Runs on the workers, a piece of the file at a time.
---@param path string
---@return { path: string, digest: string?, problem: string? }
local function checksum(path)
  local file <close>, problem = io.open(path, "rb")
  if not file then return { path = path, problem = problem } end
  local state, size, rest = { table.unpack(INITIAL) }, 0, ""
  while true do
    local piece, err = file:read(65536)
    if err then return { path = path, problem = path .. ": " .. err } end
    if not piece then break end
    size, rest = size + #piece, rest .. piece
    absorb(state, rest)
    rest = rest:sub(#rest - #rest % 64 + 1)
  end
  absorb(state, rest .. "\x80" .. ("\0"):rep((55 - size) % 64) .. string.pack(">I8", size * 8))
  return { path = path, digest = ("%08x"):rep(8):format(table.unpack(state)) }
end

-- ---- The tree ----

local complete = true

---@param problem string
local function complain(problem)
  io.stderr:write("checksums: ", problem, "\n")
  complete = false
end

---Yields the path of each regular file, in order of name.
---@param folder string
local function walk(folder)
  local opened, next_name, listing = pcall(lfs.dir, folder)
  if not opened then return complain(next_name) end
  local names = {}
  for name in next_name, listing do
    if name ~= "." and name ~= ".." then names[#names + 1] = name end
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local path = folder:gsub("/+$", "") .. "/" .. name
    local mode, problem = lfs.symlinkattributes(path, "mode")
    if not mode then complain(problem) end
    if mode == "directory" then walk(path) end
    if mode == "file" then coroutine.yield(path) end
  end
end

local ESCAPES = { ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r" }
local root = arg[1] or arg[0]:match("^.*/") or "."
local pool <close> = luapool.new()
for _, result in pool:imap(checksum, coroutine.wrap(function() walk(root) end)) do
  if result.digest then
    local path, escaped = result.path:gsub("[\\\n\r]", ESCAPES)
    print((escaped > 0 and "\\" or "") .. result.digest .. "  " .. path)
  else
    complain(result.problem)
  end
end
os.exit(complete, true)
