-- Running the `luapool` command: to its end, step by step, or on a terminal.
local cjson = require "cjson"
local support = require "spec.support"

local command = {}

command.path = support.build .. "/luapool"
command.word = support.quote(command.path)

-- Every script that is given as source starts with this, on its first line.
local PRELUDE = 'local luapool = require "luapool" '
  .. 'local function say(line) io.stdout:write(line .. "\\n"):flush() end '

-- The shell words that run `source` with the options.
function command.line(options, source)
  return ("%s %s -e %s"):format(command.word, options, support.quote(PRELUDE .. source))
end

-- Gives what support.shell does.
function command.run(options, source) return support.shell(command.line(options, source)) end

-- Fails unless the text has the plain string.
function command.contains(text, part)
  if not text:find(part, 1, true) then error(("expected %q in: %s"):format(part, text), 2) end
end

-- A loop that never ends. ThreadSanitizer holds back a signal until the next library call, so it makes one.
command.SPIN = support.sanitizer == "thread" and "while true do local _ = {} end" or "while true do end"

local Child = {}
Child.__index = Child

-- Starts the command, for `<close>`. Its stdin stays open and silent. `launcher` is a command to run it with.
function command.start(options, source, launcher)
  local folder = support.folder()
  local script = ("cd %s && mkfifo in && echo $$ && exec %s %s <>in 2>err"):format(
    support.quote(folder.path), launcher or "", command.line(options, source))
  local pipe = assert(io.popen(("exec timeout -s KILL %d sh -c %s"):format(support.PATIENCE, support.quote(script))))
  return setmetatable({ folder = folder, pipe = pipe, pid = assert(pipe:read("l")) }, Child)
end

-- Reads the next line of its stdout, which must be this one.
function Child:expect(wanted)
  local line = self.pipe:read("l")
  if line ~= wanted then
    error(("expected %q, got %q; stderr: %s"):format(wanted, line, support.read(self.folder.path .. "/err")), 2)
  end
end

function Child:signal(name) assert(os.execute(("kill -%s %s"):format(name, self.pid))) end

function Child:await_blocked()
  support.eventually(function() return support.read("/proc/" .. self.pid .. "/stat"):match("%) (%a)") == "S" end)
end

-- Waits for its end. Gives { status or signal, the rest of stdout, stderr }.
function Child:finish()
  local stdout = self.pipe:read("a")
  local _, how, code = self.pipe:close()
  local stderr = support.read(self.folder.path .. "/err")
  assert(not stderr:find("Sanitizer", 1, true), stderr)
  return { [how == "signal" and "signal" or "status"] = code, stdout = stdout, stderr = stderr }
end

function Child:__close()
  local _ <close> = self.folder
  if io.type(self.pipe) ~= "file" then return end
  os.execute("kill -KILL " .. self.pid .. " 2>/dev/null")
  self.pipe:close()
end

-- Runs a shell command on a terminal of that width. Its `stdout` is all that the terminal was sent.
function command.on_terminal(line, columns)
  local session = ("stty cols %d rows 24; %s"):format(columns or 80, line)
  local result = support.shell("SHELL=/bin/sh script -qec " .. support.quote(session) .. " /dev/null")
  result.stdout = result.stdout:gsub("\r\n", "\n")
  assert(not result.stdout:find("Sanitizer", 1, true), result.stdout)
  return result
end

-- Decodes a trace, which must be valid JSON in UTF-8. Gives its events by kind.
function command.read_trace(path)
  local text = support.read(path)
  assert(utf8.len(text), "the trace is not UTF-8")
  assert(not text:find("[\0-\9\11-\31]"), "the trace has a raw control character")
  local trace = { runs = {}, depths = {}, pools = {}, tracks = {} }
  for _, event in ipairs(cjson.decode(text).traceEvents) do
    if event.ph == "X" then trace.runs[#trace.runs + 1] = event end
    if event.ph == "C" then trace.depths[#trace.depths + 1] = event end
    if event.ph == "M" and event.name == "process_name" then trace.pools[event.pid] = event.args.name end
    if event.ph == "M" and event.name == "thread_name" then
      trace.tracks[event.pid .. ":" .. event.tid] = event.args.name
    end
  end
  for _, run in ipairs(trace.runs) do
    run.pool, run.track = trace.pools[run.pid], trace.tracks[run.pid .. ":" .. run.tid]
  end
  return trace
end

-- Lua source that leaves `pool` with a worker in a loop that nothing can stop, and `stuck` as its future.
command.STICK = [[
  local entered = luapool.channel()
  local stuck = pool:submit(function()
    setmetatable({}, { __gc = function() entered:send(true) while true do end end })
    collectgarbage()
  end)
  entered:receive()
]]

return command
