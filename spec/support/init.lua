-- What the specs share: scratch files, child processes, and waiting for a condition.
local luapool = require "luapool"

local support = {}

support.build = assert(os.getenv("LUAPOOL_BUILD"), "run the specs with `make test`")
support.sanitizer = os.getenv("LUAPOOL_SANITIZE") ~= "" and os.getenv("LUAPOOL_SANITIZE") or nil

-- How long a spec waits for what must happen. It is reached only when the spec is failing.
support.PATIENCE = 60

function support.quote(text) return "'" .. text:gsub("'", [['\'']]) .. "'" end

-- Stock Lua with the module under test, as a shell word.
support.lua = support.quote(support.build .. "/lua")

function support.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

function support.thread_id() return (support.read("/proc/thread-self/stat"):match("%d+")) end

function support.write(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
  return path
end

-- A folder for `<close>`. `folder.path` is its path, and `folder:write(name, text)` gives a file's.
function support.folder()
  local pipe <close> = assert(io.popen("mktemp -d"))
  local path = pipe:read("l")
  return setmetatable({
    path = path,
    write = function(_, name, text) return support.write(path .. "/" .. name, text) end,
  }, { __close = function() os.execute("rm -rf " .. support.quote(path)) end })
end

-- Runs a shell command. Gives { status, stdout, stderr }; the status is 128 + N after signal N.
function support.shell(command)
  local folder <close> = support.folder()
  local out, err = folder.path .. "/out", folder.path .. "/err"
  local _, how, code = os.execute(("timeout -s KILL %d sh -c %s </dev/null >%s 2>%s"):format(
    2 * support.PATIENCE, support.quote(command), support.quote(out), support.quote(err)))
  local stderr = support.read(err)
  assert(not stderr:find("Sanitizer", 1, true) and not stderr:find(": runtime error: ", 1, true), stderr)
  return { status = how == "signal" and 128 + code or code, stdout = support.read(out), stderr = stderr }
end

-- Runs Lua source as a script in a process of its own, as `shell` does.
function support.script(source)
  local folder <close> = support.folder()
  return support.shell(support.lua .. " " .. support.quote(folder:write("script.lua", source)))
end

-- For what no channel can signal, such as a count in `stats`: waits until `condition` holds.
function support.eventually(condition, what)
  local deadline = luapool.now() + support.PATIENCE
  while not condition() do
    if luapool.now() > deadline then error("gave up waiting for " .. (what or "a condition"), 2) end
    luapool.sleep(0.001)
  end
end

-- Submits a task that holds a worker until the returned gate is closed, and waits for it to start.
function support.occupy(pool)
  local started, gate = luapool.channel(), luapool.channel()
  local future = pool:submit(function()
    started:send(true)
    gate:receive()
  end)
  assert(started:receive(support.PATIENCE))
  return gate, future
end

-- Fails unless calling `fn` raises an error whose text contains each of the plain strings. Gives the error.
function support.raises(fn, ...)
  local ok, err = pcall(fn)
  if ok then error("no error was raised", 2) end
  for _, text in ipairs { ... } do
    if not tostring(err):find(text, 1, true) then error(("expected %q in: %s"):format(text, tostring(err)), 2) end
  end
  return err
end

return support
