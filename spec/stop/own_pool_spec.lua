local luapool = require "luapool"
local stop = require "spec.support.stop"
local support = require "spec.support"

local PATIENCE = support.PATIENCE
local DEEPEST = 200

-- Ways for a task to get `fn(a) + fn(b)` from a pool.
local sums = {
  get = function(pool, fn, a, b)
    local first, second = pool:submit(fn, a), pool:submit(fn, b)
    return second:get() + first:get()
  end,
  ["a timed get"] = function(pool, fn, a, b)
    local first, second = pool:submit(fn, a), pool:submit(fn, b)
    return first:get(PATIENCE) + second:get(PATIENCE)
  end,
  stopped = function(pool, fn, a, b)
    local first, second = pool:submit(fn, a), pool:submit(fn, b)
    return first:stopped() and second:stopped() and first:get(0) + second:get(0)
  end,
  wait_all = function(pool, fn, a, b)
    local futures = { pool:submit(fn, a), pool:submit(fn, b) }
    return luapool.wait_all(futures) and futures[1]:get(0) + futures[2]:get(0)
  end,
  wait_any = function(pool, fn, a, b)
    local futures = { pool:submit(fn, a), pool:submit(fn, b) }
    local first = table.remove(futures, (luapool.wait_any(futures)))
    return first:get(0) + select(2, luapool.wait_any(futures, PATIENCE)):get(0)
  end,
  as_completed = function(pool, fn, a, b)
    local sum = 0
    for _, future in luapool.as_completed { pool:submit(fn, a), pool:submit(fn, b) } do sum = sum + future:get(0) end
    return sum
  end,
  invoke_all = function(pool, fn, a, b)
    local futures = pool:invoke_all { function() return fn(a) end, function() return fn(b) end }
    return futures[1]:get(0) + futures[2]:get(0)
  end,
  invoke_any = function(pool, fn, a, b)
    return pool:invoke_any { function() return fn(a) end } + pool:invoke_any { function() return fn(b) end }
  end,
  map = function(pool, fn, a, b)
    local results = pool:map(fn, { a, b })
    return results[1] + results[2]
  end,
  imap = function(pool, fn, a, b)
    local sum = 0
    for _, result in pool:imap(fn, { a, b }) do sum = sum + result end
    return sum
  end,
  next = function(pool, fn, a, b)
    return pool:submit(fn, a):next(function(first) return first + fn(b) end):next(math.tointeger):get()
  end,
  ["a delayed task"] = function(pool, fn, a, b) return pool:submit({ delay = 1e-4 }, fn, a):get() + fn(b) end,
}

local shapes = {
  { max = 1 },
  { max = 1, queue = 0 },
  { max = 1, queue = 1 },
  { max = 2, queue = 1 },
  { max = 1, queue = 1, on_full = "caller_runs" },
  { max = 2, time_limit = 3600 },
}

describe("a task that waits on its own pool", function()
  for _, name in ipairs(stop.names(sums)) do
    it("computes Fibonacci numbers through " .. name .. ", on few workers and a full queue", function()
      local sum = sums[name]
      for _, options in ipairs(shapes) do
        local pool, _ <close> = stop.pool(options)
        local function fibonacci(n) return n < 2 and n or sum(pool, fibonacci, n - 1, n - 2) end
        assert.equal(8, pool:submit(fibonacci, 6):get(PATIENCE))
        local stats = pool:stats()
        assert.equal(stats.submitted, stats.done)
        assert.is_true(stats.largest <= options.max)
      end
    end)
  end

  it("shares no state with the task that it runs", function()
    local pool <close>, mine = luapool.single(), luapool.task_local()
    local function look() return { rawget(_G, "owner") or "nobody", mine:get() or "nobody" } end
    local function claim(name)
      rawset(_G, "owner", name)
      mine:set(name)
    end
    assert.same({ { "nobody", "nobody" }, { "parent", "parent" } }, pool:submit(function()
      claim("parent")
      return { pool:submit(function() return look(), claim("child") end):get(), look() }
    end):get())
  end)

  it("runs only the task that it needs, ahead of the queue", function()
    local pool <close>, order = luapool.single(), luapool.channel()
    pool:submit(function()
      pool:submit(stop.call, order, "send", "earlier")
      pool:submit(stop.call, order, "send", "needed"):get()
    end):get()
    assert.same({ "needed", "earlier" }, { select(2, order:receive()), (select(2, order:receive())) })
  end)

  it("runs nothing when it only checks", function()
    local pool <close> = luapool.single()
    assert.same({ false, "queued" }, { pool:submit(function()
      local child = pool:submit(os.time)
      return child:wait(0), child:status()
    end):get() })
  end)

  it("times out while the task that it needs goes on", function()
    local pool <close>, gate = luapool.single(), luapool.channel()
    local kind, child = pool:submit(function()
      local child = pool:submit(stop.call, gate, "receive")
      return select(2, child:try(0.01)).kind, child
    end):get()
    gate:send("late")
    assert.same({ "timeout", true, "late" }, { kind, child:get() })
  end)

  it("survives that task's failure, time_limit and os.exit", function()
    local pool <close> = luapool.single()
    assert.same({ "failed", "expired", "failed", false }, { pool:submit(function()
      return stop.failure(pool:submit(error, "child")).kind,
        select(2, pool:submit({ time_limit = 0.01 }, stop.spin):try()).kind,
        select(2, pool:submit(os.exit):try()).kind,
        luapool.cancelled()
    end):get() })
  end)

  describe("for an endless one", function()
    local function parent(ready, pool)
      pool:submit(function() return ready(), luapool.sleep(math.huge) end):get()
    end

    for name, options in pairs { get = { max = 1 }, ["a full queue"] = { max = 1, queue = 0 } } do
      it("stops a task that is cancelled in " .. name, function()
        local pool, _ <close> = stop.pool(options)
        local future = stop.start(pool, parent, pool)
        future:cancel()
        assert.is_true(future:stopped(PATIENCE / 6))
      end)

      it("stops a task that passes its time_limit in " .. name, function()
        local pool, _ <close> = stop.pool(options)
        local future = pool:submit({ time_limit = 0.05 }, parent, os.time, pool)
        assert.equal("expired", stop.failure(future).kind)
        assert.is_true(future:stopped(PATIENCE / 6))
      end)

      it("is stopped with it by shutdown_now, in " .. name, function()
        local pool = luapool.new(options)
        local future = stop.start(pool, parent, pool)
        pool:shutdown_now()
        assert.same({ true, true }, { future:stopped(PATIENCE), pool:await_termination(PATIENCE) })
        assert.equal(2, pool:stats().cancelled)
      end)
    end
  end)

  local nestings = { get = { { max = 1 } }, ["a timed get"] = { { max = 1 }, PATIENCE },
    ["a full queue"] = { { max = 1, queue = 0 } } }
  for name, nesting in pairs(nestings) do
    it("may nest to a stated depth through " .. name .. ", and gets a clear error past it", function()
      local pool, _ <close> = stop.pool(nesting[1])
      local function nest(depth)
        if depth == 0 then return "bottom" end
        return select(2, pcall(function() return pool:submit(nest, depth - 1):get(nesting[2]) end))
      end
      assert.equal("bottom", pool:submit(nest, DEEPEST):get(PATIENCE))
      stop.mentions(pool:submit(nest, DEEPEST + 1):get(PATIENCE), "too deep", tostring(DEEPEST))
    end)
  end

  for _, method in ipairs { "await_termination", "close" } do
    it("gets an error from " .. method .. ", which changes nothing", function()
      local pool <close> = luapool.single()
      stop.mentions(stop.failure(pool:submit(stop.call, pool, method)).message, "its own pool")
      assert.equal("running", pool:state())
    end)
  end
end)

describe("a cancelled task that catches the error", function()
  local function nap(pool) pool:submit(luapool.sleep, 0.02):get() end

  it("is stopped although it goes on running its pool's tasks", function()
    local pool, _ <close> = stop.pool()
    local future = stop.start(pool, function(ready)
      pcall(function() ready() stop.spin() end)
      while true do pcall(nap, pool) end
    end)
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
  end)

  it("is stopped although it goes on submitting to its pool's full queue", function()
    local pool, _ <close> = stop.pool { queue = 0 }
    local future = stop.start(pool, function(ready)
      pcall(function() ready() stop.spin() end)
      while true do pool:execute(luapool.sleep, 0.02) end
    end)
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
  end)

  it("is stopped although its __close handler runs an endless task", function()
    local pool, _ <close> = stop.pool()
    local future = stop.start(pool, function(ready)
      local _ <close> = stop.on_close(function() pool:submit(stop.spin):get() end)
      ready()
      stop.spin()
    end)
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
  end)
end)

describe("a worker between tasks", function()
  it("can wait on its own pool in a finalizer", function()
    local pool, _ <close> = stop.pool { max = 1, reset = "none" }
    local answers = luapool.channel()
    pool:execute(function()
      setmetatable({}, { __gc = function() answers:send(pool:submit(string.upper, "idle"):get()) end })
    end)
    assert.same({ true, "IDLE" }, { answers:receive(PATIENCE) })
  end)

  it("can get stuck in a task that it runs for a worker_local's close", function()
    stop.exited(stop.script [[
      local pool = luapool.new { core = 0, max = 1, queue = 0, keep_alive = 0.01, on_full = "caller_runs" }
      local gate = luapool.channel()
      local slot = luapool.worker_local(os.time, function()
        pool:execute(function() gate:receive() end)
        pool:execute({ time_limit = 0.1 }, probe.hold)
      end)
      pool:submit(function() slot:get() end):get()
      support.eventually(function() return pool:stats().stuck > 0 end)
      gate:close()
      probe.release(probe.held())
      pool:close()
      print(pool:stats().expired)
    ]], 0, "1\n")
  end)
end)
