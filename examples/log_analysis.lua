-- Sums up a log of JSON lines, each with "path", "status" and "ms". The file is read lazily, so it may be of any size.
-- A bad line is reported with its number and left out, and the exit status is then 1. Needs lua-cjson.
-- Usage: lua5.4 examples/log_analysis.lua [file]
local luapool = require "luapool"
local cjson = require "cjson.safe"

local FIELDS = { { "path", "string" }, { "status", "number" }, { "ms", "number" } }

---@param message string
local function fail(message)
  io.stderr:write("log_analysis: ", message, "\n")
  os.exit(1, true)
end

-- Runs on the workers. An error would end the whole loop, so a bad line is a result like any other.
---@param line string
---@return { path: string, failed: boolean, ms: number }|string|nil request Or what is wrong; nil for a blank line.
local function parse(line)
  line = line:gsub("^\xEF\xBB\xBF", "")
  if not line:find("%S") then return nil end
  if not utf8.len(line) or line:find("\0", 1, true) then return "not UTF-8 text" end
  local record, problem = cjson.decode(line)
  if problem and line:find("\r[^\r]") then return "a CR inside the line; lines must end in LF or CR LF" end
  if problem then return "not JSON: " .. problem end
  if type(record) ~= "table" then return "not a JSON object" end
  for _, field in ipairs(FIELDS) do
    local name, kind = field[1], field[2]
    if type(record[name]) ~= kind then return ('"%s" must be a %s'):format(name, kind) end
  end
  if not (record.ms >= 0 and record.ms < math.huge) then return '"ms" must be finite, and 0 or more' end
  return { path = record.path, failed = record.status >= 500, ms = record.ms }
end

local name = arg[1] or (arg[0]:match("^.*/") or "") .. "data/requests.jsonl"
local file <close>, problem = io.open(name, "rb")
if not file then fail(problem) end

---@return string?
local function read_line()
  local line, err = file:read("l")
  return err and fail(name .. ": " .. err) or line
end

local pool <close> = luapool.new()
local rows, by_path, requests, bad_lines = {}, {}, 0, 0
for number, request in pool:imap(parse, read_line, { progress = true }) do
  if type(request) == "string" then
    bad_lines = bad_lines + 1
    io.stderr:write(("%s:%d: %s\n"):format(name, number, request))
  elseif request then
    local row = by_path[request.path]
    if not row then
      row = { path = request.path, count = 0, failed = 0, total = 0, slowest = 0 }
      rows[#rows + 1], by_path[row.path] = row, row
    end
    requests, row.count, row.failed = requests + 1, row.count + 1, row.failed + (request.failed and 1 or 0)
    row.total, row.slowest = row.total + request.ms, math.max(row.slowest, request.ms)
  end
end

table.sort(rows, function(a, b) return a.count > b.count or a.count == b.count and a.path < b.path end)
print("requests    5xx   mean ms    max ms  path")
for _, row in ipairs(rows) do
  print(("%8d %6d %9.1f %9.1f  %s"):format(row.count, row.failed, row.total / row.count, row.slowest, row.path))
end
print(("requests: %d, bad lines: %d"):format(requests, bad_lines))
os.exit(bad_lines == 0, true)
