-- Makes a log fit to pass on: e-mail and IPv4 addresses become stable aliases, and runs of equal lines are folded.
-- Each stage is a task, joined to the next by a small channel. A slow reader of the output holds every stage back,
-- so memory stays constant, and one that goes away stops them all.
-- Usage: lua5.4 examples/pipeline.lua [file]      (/dev/stdin for a pipe)
local luapool = require "luapool"

local CAPACITY = 64
local BARE_CR = "a CR inside the line; lines must end in LF or CR LF"

---@alias Lines fun(): string?
---@alias Emit fun(line: string): boolean False once the next stage has stopped.

local path = arg[1] or (arg[0]:match("^.*/") or "") .. "data/requests.jsonl"

---@param emit Emit
local function read(_, emit)
  local file <close>, problem = io.open(path, "rb")
  if not file then error(problem, 0) end
  local number = 0
  repeat
    local line, err = file:read("l")
    if err then error(path .. ": " .. err, 0) end
    number = number + 1
    -- In UTF-16, for one, no address would be found, and all of them would pass.
    if line and line:find("\0", 1, true) then error(("%s:%d: not UTF-8 text"):format(path, number), 0) end
    -- A file whose lines end in CR alone would pass as one line.
    if line and line:find("\r[^\r]") then error(("%s:%d: %s"):format(path, number, BARE_CR), 0) end
  until not (line and emit((line:gsub("^\xEF\xBB\xBF", ""):gsub("\r$", ""))))
end

---@param lines Lines
---@param emit Emit
local function mask(lines, emit)
  ---@param kind string
  ---@return fun(address: string): string
  local function aliases(kind)
    local known, count = {}, 0
    return function(address)
      if not known[address] then
        count = count + 1
        known[address] = ("<%s-%d>"):format(kind, count)
      end
      return known[address]
    end
  end
  local user, host = aliases("user"), aliases("host")
  for line in lines do
    line = line:gsub("%f[%w._+\x80-\xFF-][%w._+\x80-\xFF-]+@[%w.-]*%w", user):gsub("%f[%d]%d+%.%d+%.%d+%.%d+", host)
    if not emit(line) then return end
  end
end

---@param lines Lines
---@param emit Emit
local function fold(lines, emit)
  local line = lines()
  while line do
    local count, following = 1, lines()
    while following == line and line ~= "" do
      count, following = count + 1, lines()
    end
    if not emit(count > 1 and ("%s (%d times)"):format(line, count) or line) then return end
    line = following
  end
end

---@param lines Lines
local function write(lines)
  for line in lines do
    local written, problem = io.stdout:write(line, "\n")
    if not written then error("cannot write: " .. problem, 0) end
  end
  local flushed, problem = io.stdout:flush()
  if not flushed then error("cannot write: " .. problem, 0) end
end

-- However a stage ends, it closes both its channels: the next stage drains and ends, and the one before stops sending.
---@param stage fun(lines: Lines, emit: Emit)
---@param input luapool.Channel
---@param output luapool.Channel
local function run(stage, input, output)
  local _ <close> = input
  local _ <close> = output
  stage(function()
    local received, line = input:receive()
    return received and line or nil
  end, function(line) return (output:send(line)) end)
end

local stages = { read, mask, fold, write }
local pool <close> = luapool.fixed(#stages) -- the stages wait for each other, so each needs a worker
local futures, input = {}, luapool.channel()
for i, stage in ipairs(stages) do
  local output = luapool.channel(CAPACITY)
  futures[i], input = pool:submit(run, stage, input, output), output
end

local succeeded = true
for _, future in ipairs(futures) do
  local ok, err = future:try()
  if not ok then io.stderr:write("pipeline: ", err.message, "\n") end
  succeeded = succeeded and ok
end
os.exit(succeeded, true)
