local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

describe("shutdown", function()
  it("returns at once, and lets running and queued tasks finish undisturbed", function()
    local pool <close> = luapool.single()
    local gate, running = support.occupy(pool)
    local queued = pool:submit(luapool.cancelled)
    pool:shutdown()
    pools.stays(pool, { state = "shutdown", active = 1, queued = 1 })
    gate:close()
    assert.is_true(pool:await_termination(support.PATIENCE))
    assert.same({ "done", false }, { running:status(), queued:get(0) })
    pools.has(pool, { state = "terminated", workers = 0 })
  end)

  it("dismisses idle workers while others are still busy", function()
    local pool <close> = luapool.fixed(3)
    pools.warm(pool, 3)
    local gate = support.occupy(pool)
    pool:shutdown()
    pools.reaches(pool, { state = "shutdown", workers = 1 })
    gate:close()
  end)

  it("refuses the tasks of the pool's own tasks", function()
    local pool <close> = luapool.single()
    local outer = pool:submit(function()
      pool:shutdown()
      pool:submit(pools.noop)
    end)
    assert.equal("rejected", pools.failure(outer).value.kind)
  end)

  it("still terminates when a cancel is what empties the queue", function()
    local pool <close> = luapool.fixed(2)
    local gate = pools.hold(pool, 2)
    local queued = pool:submit(pools.noop)
    pool:shutdown()
    assert.is_true(queued:cancel())
    gate:close()
    assert.is_true(pool:await_termination(support.PATIENCE))
  end)
end)

describe("shutdown_now", function()
  it("interrupts running tasks, and cancels every future before it returns", function()
    local pool <close> = luapool.single()
    local _, running = support.occupy(pool)
    local futures = { running, pool:submit(pools.noop), pool:submit({ delay = 600 }, pools.noop) }
    assert.equal(2, #pool:shutdown_now())
    assert.same({ "cancelled", "cancelled", "cancelled" }, pools.statuses(futures))
    assert.is_true(running:stopped(support.PATIENCE))
    assert.is_true(pool:await_termination(support.PATIENCE))
  end)

  it("returns the tasks that never started, in order, ready to be submitted elsewhere", function()
    local pool <close> = luapool.single()
    support.occupy(pool)
    local factor, large = 3, ("x"):rep(100000)
    pool:submit({ name = "times" }, function(n) return n * factor end, 5)
    pool:submit(pools.noop):cancel()
    pool:execute({ name = "holes" }, pools.echo, nil, { large }, nil)
    pool:submit({ name = "urgent", priority = 1 }, pools.noop)
    local urgent, times, holes, extra = table.unpack(pool:shutdown_now())
    assert.same({ "urgent", "times", "holes" }, { urgent.name, times.name, holes.name, extra })
    assert.same({ n = 0 }, urgent.args)
    assert.same({ nil, { large }, nil, n = 3 }, holes.args)
    local other <close> = luapool.single()
    assert.equal(15, other:submit(times.fn, table.unpack(times.args, 1, times.args.n)):get())
    assert.same({}, pool:shutdown_now())
  end)

  it("reaches a task whose worker is only just starting", function()
    for _ = 1, 200 do
      local pool = luapool.single()
      local future = pool:submit(pools.forever)
      pool:shutdown_now()
      assert.is_true(pool:await_termination(support.PATIENCE))
      assert.equal("cancelled", future:status())
    end
  end)

  it("stops a task that catches every error", function()
    local pool <close> = luapool.single()
    local started = luapool.channel()
    local future = pool:submit(function()
      while true do
        pcall(function()
          started:send(true, 0)
          pools.forever()
        end)
      end
    end)
    started:receive()
    pool:shutdown_now()
    assert.is_true(pool:await_termination(support.PATIENCE))
    assert.is_true(future:stopped(support.PATIENCE))
  end)
end)

describe("a pool's state", function()
  for _, call in ipairs { "shutdown", "shutdown_now" } do
    it("is terminated within " .. call .. " when there are neither workers nor tasks", function()
      local pool = luapool.fixed(2)
      pool[call](pool)
      assert.equal("terminated", pool:state())
    end)
  end

  it("moves through all five, and never back", function()
    local seen, proceed = luapool.channel(), luapool.channel()
    local pool <close> = luapool.single {
      terminated = function()
        seen:send("hook")
        proceed:receive()
      end,
    }
    local future = pool:submit(function()
      local _ <close> = setmetatable({}, {
        __close = function()
          pool:shutdown()
          seen:send(pool:state())
        end,
      })
      seen:send(pool:state())
      pool:shutdown()
      seen:send(pool:state())
      pool:shutdown_now()
      pools.forever()
    end)
    for _, expected in ipairs { "running", "shutdown", "stop", "hook" } do
      assert.same({ true, expected }, { seen:receive(support.PATIENCE) })
    end
    pool:shutdown()
    pool:shutdown_now()
    assert.same({ "tidying", false }, { pool:state(), pool:await_termination(0.01) })
    proceed:close()
    assert.is_true(pool:await_termination())
    pool:shutdown_now()
    pool:shutdown()
    assert.same({ "terminated", "cancelled" }, { pool:state(), future:status() })
  end)
end)

describe("await_termination", function()
  it("gives false at its deadline and no earlier, and shuts nothing down", function()
    local pool <close> = luapool.single()
    local start = luapool.now()
    assert.is_false(pool:await_termination(0.03))
    assert.is_true(luapool.now() - start >= 0.03)
    assert.equal("running", pool:state())
  end)

  it("only checks when the timeout is 0 or less", function()
    local pool = luapool.single()
    for _, terminated in ipairs { false, true } do
      for _, timeout in ipairs { 0, -1, math.mininteger, -math.huge } do
        assert.equal(terminated, pool:await_termination(timeout))
      end
      pool:shutdown()
    end
  end)

  it("wakes every waiter but one that was cancelled", function()
    local pool, waiters <close> = luapool.single(), luapool.fixed(3)
    pool:prestart()
    local futures = pools.submit_many(waiters, 3, function() return pool:await_termination() end)
    pools.stays(waiters, { active = 3 })
    futures[1]:cancel()
    assert.is_true(futures[1]:stopped(support.PATIENCE))
    pool:shutdown()
    assert.same({ true, true }, { futures[2]:get(), futures[3]:get() })
  end)

  for _, call in ipairs { "await_termination", "close" } do
    it("is an error in the pool's own task, through " .. call, function()
      local pool <close> = luapool.single()
      local future = pool:submit(function() pool[call](pool) end)
      support.raises(function() future:get(support.PATIENCE) end, "its own pool")
      assert.equal("running", pool:state())
    end)
  end
end)

describe("closing", function()
  it("waits for every accepted task, and may be repeated", function()
    local pool = luapool.fixed(2)
    pools.submit_many(pool, 10, luapool.sleep, 0.002)
    pool:close()
    pools.has(pool, { state = "terminated", done = 10 })
    pool:close()
  end)

  it("happens at the end of a <close> scope", function()
    local pool = luapool.single()
    do
      local scoped <close> = pool
      pools.submit_many(scoped, 3, luapool.sleep, 0.002)
    end
    pools.has(pool, { state = "terminated", done = 3 })
  end)

  it("cancels the tasks, and says how many, when an error leaves the scope", function()
    local stderr = pools.script [[
      local pool = luapool.single { name = "work" }
      local ok, err = pcall(function()
        local scoped <close> = pool
        pools.submit_many(scoped, 3, pools.forever)
        error("mine", 0)
      end)
      assert(not ok and err == "mine")
      pools.has(pool, { state = "terminated", cancelled = 3 })
    ]]
    assert.equal("luapool: work: cancelled 3 tasks because an error left the pool's scope\n", stderr)
  end)

  it("turns into shutdown_now when the closing task is cancelled", function()
    local stderr = pools.script [[
      local pool, closer = luapool.single(), luapool.single()
      local _, running = support.occupy(pool)
      local closing = closer:submit(function() pool:close() end)
      pools.reaches(pool, { state = "shutdown" })
      closing:cancel()
      assert(closing:stopped(support.PATIENCE))
      assert(pool:state() == "terminated" and running:status() == "cancelled")
    ]]
    assert.equal(1, pools.count(stderr, "cancelled 1 task because closing the pool was interrupted"))
  end)

  it("begins when the last handle is collected, and the futures still settle", function()
    local ended, gate = luapool.channel(), luapool.channel()
    local function start()
      local pool = luapool.single { terminated = function() ended:send(true) end }
      return pools.submit_many(pool, 2, function() return select(2, gate:receive()) end)
    end
    local futures = start()
    collectgarbage()
    gate:close()
    assert.is_true(ended:receive(support.PATIENCE))
    assert.equal("closed", futures[2]:get(0))
  end)

  it("happens at the end of the script, which waits for accepted tasks", function()
    local stderr, stdout = pools.script [[
      POOL = luapool.single()
      for i = 1, 3 do POOL:execute(function() luapool.sleep(0.01) io.write(i) end) end
    ]]
    assert.same({ "", "123" }, { stderr, stdout })
  end)
end)

describe("cancel_all", function()
  it("cancels running and queued tasks, counts them, and leaves the pool open", function()
    local pool <close> = luapool.fixed(2)
    pools.hold(pool, 2)
    pools.submit_many(pool, 3, pools.noop)
    assert.equal(5, pool:cancel_all())
    assert.equal("next", pool:submit(pools.echo, "next"):get())
    pools.reaches(pool, { state = "running", cancelled = 5, done = 1, workers = 2, active = 0 })
    assert.equal(0, pool:cancel_all())
  end)
end)
