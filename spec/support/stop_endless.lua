-- Tasks that never end by themselves, by name. Each takes `ready`, which it calls once it is where it will stay,
-- and what `busy_pool` gave.
local luapool = require "luapool"

local function spin(ready)
  ready()
  while true do end
end

local function on_close(handler) return setmetatable({}, { __close = handler }) end

local function forever() luapool.sleep(math.huge) end

-- Spins, and spins again in a __close handler when it is interrupted.
local function spin_twice(ready)
  local _ <close> = on_close(function() while true do end end)
  spin(ready)
end

-- Runs `wait(pool, future)` against the busy pool, whose only worker is taken by that future's task.
local function against_busy_pool(wait)
  return function(ready, busy)
    ready()
    wait(busy.pool, busy.future)
  end
end

local spins = {
  ["a plain loop"] = spin,
  ["a goto loop"] = function(ready)
    ready()
    ::again::
    goto again
  end,
  ["endless tail calls"] = function(ready)
    local function again() return again() end
    ready()
    again()
  end,
  ["a loop that allocates"] = function(ready)
    ready()
    for i = 1, math.huge do local _ = { tostring(i) } end
  end,
  ["a pcall retry loop"] = function(ready)
    while true do pcall(spin, ready) end
  end,
  ["nested pcall retry loops"] = function(ready)
    local function retry(depth)
      while true do pcall(depth > 0 and retry or spin, depth > 0 and depth - 1 or ready) end
    end
    retry(20)
  end,
  ["an xpcall retry loop whose handler spins"] = function(ready)
    while true do xpcall(spin, function() while true do end end, ready) end
  end,
  ["the xpcall handler of the task's own error"] = function(ready)
    xpcall(error, function() spin(ready) end, "mine")
  end,
  ["a sort comparator"] = function(ready) table.sort({ 3, 2, 1 }, function() spin(ready) end) end,
  ["a gsub callback"] = function(ready) string.gsub("x", ".", function() spin(ready) end) end,
  ["the reader of load"] = function(ready)
    while true do load(function() spin(ready) end) end
  end,
  ["an __index metamethod"] = function(ready) return setmetatable({}, { __index = function() spin(ready) end }).x end,
  ["the __tostring of the task's error"] = function(ready)
    error(setmetatable({}, { __tostring = function() spin(ready) end }))
  end,
  ["a __close handler"] = function(ready)
    local _ <close> = on_close(function() spin(ready) end)
  end,
  ["a __close handler that the interrupt entered"] = spin_twice,
  ["a module that is loading"] = function(ready)
    package.preload.endless = function() spin(ready) end
    require "endless"
  end,
  ["a loop that removes hooks"] = function(ready)
    ready()
    while true do pcall(debug.sethook) end
  end,
  ["a loop under the task's own hook"] = function(ready)
    debug.sethook(function() end, "", 1000)
    spin(ready)
  end,
  ["nested coroutines"] = function(ready)
    local function nest(depth) return depth == 0 and spin(ready) or coroutine.wrap(nest)(depth - 1) end
    nest(10)
  end,
  ["a loop that resumes new coroutines"] = function(ready)
    while true do coroutine.resume(coroutine.create(spin), ready) end
  end,
  ["a generator and its consumer"] = function(ready)
    ready()
    for _ in coroutine.wrap(function() while true do coroutine.yield(1) end end) do end
  end,
  ["a pcall retry loop in a coroutine"] = function(ready)
    coroutine.wrap(function() while true do pcall(spin, ready) end end)()
  end,
  ["a __close handler that coroutine.close entered"] = function(ready)
    local thread = coroutine.create(function()
      local _ <close> = on_close(function() spin(ready) end)
      coroutine.yield()
    end)
    coroutine.resume(thread)
    coroutine.close(thread)
  end,
  ["a __close handler of a wrapped coroutine that was interrupted"] = function(ready)
    coroutine.wrap(spin_twice)(ready)
  end,
  ["a __close handler of a resumed coroutine that was interrupted"] = function(ready)
    local thread = coroutine.create(spin_twice)
    coroutine.resume(thread, ready)
    coroutine.close(thread)
  end,
}

local waits = {
  sleep = function(ready) return ready(), forever() end,
  ["sleep in a coroutine"] = function(ready) return ready(), coroutine.wrap(forever)() end,
  receive = function(ready) return ready(), luapool.channel():receive() end,
  ["a timed receive"] = function(ready) return ready(), luapool.channel():receive(3600) end,
  ["a rendezvous"] = function(ready) return ready(), luapool.channel(0):send(1) end,
  ["a send to a full channel"] = function(ready)
    local channel = luapool.channel(1)
    return channel:send(1), ready(), channel:send(2)
  end,
  get = against_busy_pool(function(_, future) future:get() end),
  stopped = against_busy_pool(function(_, future) future:stopped() end),
  wait_all = against_busy_pool(function(_, future) luapool.wait_all { future } end),
  wait_any = against_busy_pool(function(_, future) luapool.wait_any { future } end),
  as_completed = against_busy_pool(function(_, future) for _ in luapool.as_completed { future } do end end),
  invoke_all = against_busy_pool(function(pool) pool:invoke_all { forever } end),
  invoke_any = against_busy_pool(function(pool) pool:invoke_any { forever } end),
  map = against_busy_pool(function(pool) pool:map(forever, { 1, 2, 3 }) end),
  imap = against_busy_pool(function(pool) for _ in pool:imap(forever, { 1, 2, 3 }) do end end),
  ["a submit to a full queue"] = against_busy_pool(function(pool) while true do pool:submit(forever) end end),
  await_termination = against_busy_pool(function(pool) pool:await_termination() end),
  close = against_busy_pool(function(pool) pool:close() end),
}

-- These outlast one error, so only a task's interrupt ends them.
local stubborn_waits = {
  ["sleep in a pcall retry loop"] = function(ready)
    while true do pcall(waits.sleep, ready) end
  end,
  ["sleep in a __close handler that the interrupt entered"] = function(ready)
    local _ <close> = on_close(forever)
    waits.sleep(ready)
  end,
  ["sleep in a finalizer"] = function(ready)
    setmetatable({}, { __gc = function() waits.sleep(ready) end })
  end,
}

-- These wait in the kernel, where Ctrl-C for the script's process alone is not luapool's to answer.
local system_calls = {
  ["a read from a pipe"] = function(ready)
    local pipe <close> = io.popen("exec sleep 300")
    return ready(), pipe:read("a")
  end,
  ["a read from a pipe that is left open"] = function(ready)
    local pipe = io.popen("exec sleep 300")
    return ready(), pipe:read("l")
  end,
  ["a write to a full pipe"] = function(ready)
    local pipe <close> = io.popen("exec sleep 300", "w")
    return ready(), pipe:write(("x"):rep(1 << 20))
  end,
  ["closing a pipe"] = function(ready) return ready(), io.popen("exec sleep 300"):close() end,
  ["os.execute"] = function(ready) return ready(), os.execute("exec sleep 300") end,
  ["a C function that returns on EINTR"] = function(ready) return ready(), require("stop_probe").nap(3600) end,
}

local function luv_loop(callback, period)
  local uv = require "luv"
  uv.new_timer():start(0, period, callback)
  uv.run()
end

local function cqueues_loop(body)
  local queue = require("cqueues").new()
  assert(queue:wrap(body):loop())
end

local event_loops = {
  ["an idle luv loop"] = function(ready) luv_loop(ready, 3600 * 1000) end,
  ["a ticking luv loop"] = function(ready) luv_loop(ready, 1) end,
  ["a spin in a luv callback"] = function(ready) luv_loop(function() spin(ready) end, 0) end,
  ["an idle cqueues loop"] = function(ready)
    cqueues_loop(function() return ready(), require("cqueues").sleep(3600) end)
  end,
  ["a ticking cqueues loop"] = function(ready)
    cqueues_loop(function() while true do ready(require("cqueues").sleep(0.001)) end end)
  end,
  ["a luv loop in a coroutine"] = function(ready) coroutine.wrap(luv_loop)(ready, 3600 * 1000) end,
  ["a luv loop in a pcall retry loop"] = function(ready)
    while true do pcall(luv_loop, ready, 3600 * 1000) end
  end,
  ["a luv loop that is run one turn at a time"] = function(ready)
    local uv = require "luv"
    uv.new_timer():start(0, 3600 * 1000, ready)
    while uv.run("once") do end
  end,
  ["sleep in a cqueues coroutine"] = function(ready) cqueues_loop(function() waits.sleep(ready) end) end,
}

-- No hook can run in these.
local unstoppable = {
  ["a pattern match"] = function(ready) return ready(), ("a"):rep(200):find(("a*"):rep(40) .. "b") end,
  ["a finalizer"] = function(ready) setmetatable({}, { __gc = function() spin(ready) end }) end,
  ["a coroutine that cqueues resumed"] = function(ready) cqueues_loop(function() spin(ready) end) end,
}

local function busy_pool()
  local pool = luapool.new { max = 1, queue = 1 }
  return { pool = pool, future = pool:submit(forever) }
end

return {
  busy_pool = busy_pool,
  spins = spins,
  waits = waits,
  stubborn_waits = stubborn_waits,
  system_calls = system_calls,
  event_loops = event_loops,
  unstoppable = unstoppable,
}
