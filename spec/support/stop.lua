-- What the specs in spec/stop share.
local luapool = require "luapool"
local pools = require "spec.support.pools"
local support = require "spec.support"

local stop = { GRACE = 0.25 }

function stop.spin() while true do end end

-- A method call as a task.
function stop.call(object, method, ...) return object[method](object, ...) end

function stop.on_close(handler) return setmetatable({}, { __close = handler }) end

-- A table's keys, in order.
function stop.names(cases)
  local names = {}
  for name in pairs(cases) do names[#names + 1] = name end
  table.sort(names)
  return names
end

-- A pool, and a guard for `<close>` that stops whatever a failed spec leaves in it.
function stop.pool(options)
  local pool = luapool.new(options or { max = 1 })
  return pool, stop.on_close(function() pool:shutdown_now() end)
end

-- Submits `fn(ready, ...)`, and waits until it calls `ready`.
function stop.start(pool, fn, ...)
  local started = luapool.channel()
  local future = pool:submit(fn, function() started:send(true) end, ...)
  assert(started:receive(support.PATIENCE))
  return future
end

stop.failure = pools.failure

-- Waits until all the other threads of the process are asleep at once: none has run between two looks.
function stop.await_sleeping_threads()
  local own, earlier = support.thread_id(), nil
  support.eventually(function()
    local now, asleep = "", true
    for id in require("lfs").dir("/proc/self/task") do
      if tonumber(id) and id ~= own then
        local status = support.read("/proc/self/task/" .. id .. "/status")
        asleep = asleep and status:find("State:%s*S") ~= nil
        now = now .. id .. status:match("voluntary_ctxt_switches:.*")
      end
    end
    local still = asleep and now == earlier
    earlier = asleep and now
    return still
  end, "the other threads to sleep")
end

stop.PRELUDE = 'local luapool, probe = require "luapool", require "stop_probe" '
  .. 'local support, stop = require "spec.support", require "spec.support.stop" '

-- Runs a script in a child process, with the usual modules at hand. Its line numbers stay as they are.
-- A stuck task's call holds pointers at odd offsets, where the leak checker looks only if asked.
function stop.script(source, environment)
  local folder <close> = support.folder()
  local path = folder:write("script.lua", stop.PRELUDE .. source)
  environment = environment or "LSAN_OPTIONS=use_unaligned=1"
  return support.shell(("%s %s %s"):format(environment, support.lua, support.quote(path)))
end

-- Fails unless a child exited with `status` and, if that is given, printed exactly `stdout`.
function stop.exited(result, status, stdout)
  if result.status ~= status or stdout and result.stdout ~= stdout then
    error(("expected status %d and output %q, got %d and %q; stderr: %s"):format(
      status, stdout or "(any)", result.status, result.stdout, result.stderr), 2)
  end
  return result
end

-- Fails unless `text` contains each of the plain strings.
function stop.mentions(text, ...)
  support.raises(function() error(text, 0) end, ...)
end

return stop
