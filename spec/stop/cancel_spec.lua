local luapool = require "luapool"
local stop = require "spec.support.stop"
local support = require "spec.support"

local PATIENCE = support.PATIENCE

local function spin(ready)
  ready()
  stop.spin()
end

describe("stopping a task", function()
  local pool, guard
  before_each(function() pool, guard = stop.pool() end)
  after_each(function() local _ <close> = guard end)

  describe("with cancel", function()
    it("is true only for the call that settles the future", function()
      local future = stop.start(pool, spin)
      assert.same({ true, false }, { future:cancel(), future:cancel() })
      assert.equal("cancelled", stop.failure(future).kind)
    end)

    it("leaves a finished task's result alone", function()
      local future = pool:submit(string.upper, "kept")
      future:wait()
      assert.is_false(future:cancel())
      assert.equal("KEPT", future:get())
    end)

    it("never runs one that was queued, which has stopped at once", function()
      local gate, ran = support.occupy(pool), luapool.channel()
      local queued = pool:submit(stop.call, ran, "send", true)
      assert.is_false(queued:stopped(0))
      assert.same({ true, true }, { queued:cancel(), queued:stopped(0) })
      gate:close()
      pool:close()
      assert.equal(0, #ran)
    end)

    it("and false lets the task run on, and drops its result", function()
      local gate, seen = luapool.channel(), luapool.channel()
      local future = stop.start(pool, function(ready)
        seen:send(luapool.cancelled())
        ready()
        gate:receive()
        seen:send(luapool.cancelled())
        return "unwanted"
      end)
      assert.is_true(future:cancel(false))
      assert.is_false(future:stopped(0.02))
      gate:close()
      assert.is_true(future:stopped(PATIENCE))
      assert.same({ { true, false }, { true, true } }, { { seen:receive(0) }, { seen:receive(0) } })
      assert.equal("cancelled", stop.failure(future).kind)
    end)

    it("and false can be followed by an interrupt", function()
      local future = stop.start(pool, spin)
      assert.same({ true, false }, { future:cancel(false), future:cancel() })
      assert.is_true(future:stopped(PATIENCE))
    end)

    it("refuses an argument that is no boolean, and changes nothing", function()
      local _, future = support.occupy(pool)
      support.raises(function() future:cancel("no") end, "boolean expected")
      assert.equal("running", future:status())
    end)

    it("works from another task, and from the task itself", function()
      local other <close>, own = luapool.single(), luapool.channel()
      local spinning = stop.start(pool, spin)
      assert.is_true(other:submit(stop.call, spinning, "cancel"):get())
      local suicidal = pool:submit(function()
        select(2, own:receive()):cancel()
        stop.spin()
      end)
      own:send(suicidal)
      assert.is_true(suicidal:stopped(PATIENCE))
      assert.same({ "cancelled", "cancelled" }, { spinning:status(), suicidal:status() })
    end)

    it("does not cancel the task of another pool that it was waiting for", function()
      local other <close> = luapool.single()
      local gate, awaited = support.occupy(other)
      local _ <close> = gate
      local waiter = stop.start(pool, function(ready) return ready(), awaited:get() end)
      waiter:cancel()
      assert.is_true(waiter:stopped(PATIENCE))
      assert.equal("running", awaited:status())
    end)

    it("rolls back what the task had changed", function()
      stop.start(pool, function(ready)
        rawset(_G, "half_done", true)
        spin(ready)
      end):cancel()
      assert.is_nil(pool:submit(function() return rawget(_G, "half_done") end):get())
    end)

    for _, hook in ipairs { "init", "before" } do
      it("ends an endless " .. hook .. ", and the next task runs it anew", function()
        local turns, started = luapool.channel(), luapool.channel()
        turns:send("endless")
        local hooked, _ <close> = stop.pool { max = 1, [hook] = function()
          if turns:receive(0) then spin(function() started:send(true) end) end
        end }
        local first, second = hooked:submit(os.time), hooked:submit(string.upper, "next")
        assert(started:receive(PATIENCE))
        first:cancel()
        assert.is_true(first:stopped(PATIENCE))
        assert.equal("NEXT", second:get(PATIENCE))
      end)
    end
  end)

  it("with cancel_all counts running, queued and delayed tasks, and leaves the pool open", function()
    local futures = {
      stop.start(pool, spin),
      pool:submit(stop.spin),
      pool:submit({ delay = 3600 }, stop.spin),
      pool:submit({ delay = 3600, every = 1 }, stop.spin),
    }
    futures[5] = futures[1]:next(stop.spin)
    assert.equal(5, pool:cancel_all())
    for _, future in ipairs(futures) do
      assert.same({ true, "cancelled" }, { future:stopped(PATIENCE), future:status() })
    end
    assert.same({ 0, 5 }, { pool:cancel_all(), pool:stats().cancelled })
    assert.equal("OPEN", pool:submit(string.upper, "open"):get())
  end)

  describe("with time_limit", function()
    it("names the limit in the error", function()
      local err = stop.failure(pool:submit({ name = "slow", time_limit = 0.01 }, stop.spin))
      assert.same({ "expired", "time_limit", "slow" }, { err.kind, err.limit, err.task })
      assert.equal(1, pool:stats().expired)
    end)

    it("never expires early", function()
      local start = luapool.now()
      stop.failure(pool:submit({ time_limit = 0.05 }, luapool.sleep, math.huge))
      assert.is_true(luapool.now() - start >= 0.05)
    end)

    it("does not count time in the queue", function()
      local gate = support.occupy(pool)
      local future = pool:submit({ time_limit = 0.001 }, stop.spin)
      assert.is_false(future:wait(0.03))
      gate:close()
      assert.equal("time_limit", stop.failure(future).limit)
    end)

    it("does not count init", function()
      local gate = luapool.channel()
      local slow, _ <close> = stop.pool { max = 1, time_limit = 0.001, init = function() gate:receive() end }
      local future = slow:submit(stop.spin)
      assert.is_false(future:wait(0.03))
      gate:close()
      assert.equal("time_limit", stop.failure(future).limit)
    end)

    it("takes the pool's as a default that a task can lift", function()
      local limited, _ <close> = stop.pool { max = 1, time_limit = 0.01 }
      assert.equal("expired", stop.failure(limited:submit(stop.spin)).kind)
      assert.is_true((limited:submit({ time_limit = math.huge }, luapool.sleep, 0.04):try()))
    end)

    it("fires while a longer limit is pending", function()
      pool:configure { core = 2, max = 2 }
      local long = pool:submit({ time_limit = 3600 }, luapool.sleep, math.huge)
      support.eventually(function() return long:status() == "running" end)
      assert.equal("expired", stop.failure(pool:submit({ time_limit = 0.01 }, stop.spin)).kind)
      assert.equal("running", long:status())
    end)

    it("still applies after shutdown", function()
      local gate = support.occupy(pool)
      local future = pool:submit({ time_limit = 0.01 }, stop.spin)
      pool:shutdown()
      gate:close()
      assert.is_true(pool:await_termination(PATIENCE))
      assert.equal("expired", future:status())
    end)

    it("stops a task that runs on the caller's thread", function()
      pool:configure { queue = 0, on_full = "caller_runs" }
      support.occupy(pool)
      assert.equal("expired", pool:submit({ time_limit = 0.01 }, stop.spin):status())
    end)
  end)

  describe("with start_within", function()
    it("expires it in the queue while the worker is busy, and frees its place", function()
      pool:configure { queue = 1, on_full = "abort" }
      local gate, ran = support.occupy(pool), luapool.channel()
      local late = pool:submit({ start_within = 0.01 }, stop.call, ran, "send", "late")
      local err = stop.failure(late)
      assert.same({ "expired", "start_within", true }, { err.kind, err.limit, late:stopped(0) })
      pool:submit(stop.call, ran, "send", "next")
      gate:close()
      pool:close()
      assert.same({ 1, true, "next" }, { #ran, ran:receive(0) })
    end)

    it("leaves one that has started alone", function()
      local future
      repeat -- on a loaded machine it may really be late
        future = pool:submit({ start_within = 0.02 }, luapool.sleep, 0.05)
        support.eventually(function() return future:status() ~= "queued" end)
      until future:status() ~= "expired"
      assert.is_true((future:try(PATIENCE)))
    end)

    it("does not count a delay", function()
      assert.is_false(pool:submit({ delay = 3600, start_within = 0.001 }, os.time):wait(0.03))
    end)
  end)

  it("is not what luapool.cancelled reports outside a task, or in the next one", function()
    stop.start(pool, spin):cancel()
    assert.same({ false, false }, { luapool.cancelled(), pool:submit(luapool.cancelled):get() })
  end)
end)
