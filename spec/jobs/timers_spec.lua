local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"

local identity, range, receive, PATIENCE = jobs.identity, jobs.range, jobs.receive, support.PATIENCE
local HOUR = 3600

local function await_none_scheduled(pool)
  support.eventually(function() return pool:stats().scheduled == 0 end, "the tasks to fall due")
end

describe("a delayed task", function()
  it("does not start before it is due", function()
    local pool <close> = luapool.fixed(2)
    local start = luapool.now()
    for i, future in ipairs(range(20, function(i) return pool:submit({ delay = i / 200 }, luapool.now) end)) do
      assert.is_true(future:get() >= start + i / 200)
    end
  end)

  it("is queued and scheduled meanwhile, and holds neither a worker nor a place in the queue", function()
    local pool <close> = luapool.single { queue = 1, on_full = "abort" }
    for _ = 1, 5 do
      assert.equal("queued", pool:submit({ delay = HOUR }, identity):status())
    end
    assert.same({ 5, 0 }, { pool:stats().scheduled, pool:stats().queued })
    assert.equal("now", pool:submit(identity, "now"):get())
    assert.equal(5, pool:cancel_all())
  end)

  it("overtakes one that is due later, and follows those with the same delay", function()
    local pool <close> = luapool.single()
    local order = luapool.channel()
    local late = pool:submit({ delay = HOUR }, identity)
    for i = 1, 200 do
      pool:execute({ delay = 0.02 }, function() order:send(i) end)
    end
    assert.same(range(200), range(200, function() return receive(order) end))
    assert.is_true(late:cancel())
  end)

  it("is an ordinary one when the delay is zero or less", function()
    local pool <close> = luapool.single()
    local gate = support.occupy(pool)
    local futures = range(3, function(i) return pool:submit({ delay = 1 - i }, identity, i) end)
    assert.same({ 0, 3 }, { pool:stats().scheduled, pool:stats().queued })
    gate:close()
    assert.equal(3, futures[3]:get())
  end)

  it("takes its arguments as they were at submit", function()
    local pool <close> = luapool.single()
    local settings = { level = 1 }
    local future = pool:submit({ delay = 0.01 }, identity, settings)
    settings.level = 2
    assert.same({ level = 1 }, future:get())
  end)

  it("joins a full queue when it is due, by its priority", function()
    local pool <close> = luapool.single { queue = 1, on_full = "abort" }
    local gate = support.occupy(pool)
    local waiting = pool:submit(luapool.now)
    local urgent = pool:submit({ delay = 0.01, priority = 1 }, luapool.now)
    await_none_scheduled(pool)
    gate:close()
    assert.is_true(urgent:get() < waiting:get())
  end)

  it("counts start_within and time_limit only from then", function()
    local pool <close> = luapool.single()
    assert.equal("ran", pool:submit({ delay = 0.6, start_within = 0.5, time_limit = 0.5 }, identity, "ran"):get())
    local gate = support.occupy(pool)
    local _, err = pool:submit({ delay = 0.01, start_within = 0.01 }, identity):try()
    gate:close()
    assert.same({ "expired", "start_within" }, { err.kind, err.limit })
  end)

  it("gets a worker from a pool that has none", function()
    local pool <close> = luapool.new { core = 0, max = 1, queue = 0, keep_alive = 0.001 }
    assert.equal(1, pool:submit({ delay = 0.02 }, identity, 1):get(PATIENCE))
  end)

  it("still runs after shutdown", function()
    local pool = luapool.single()
    local future = pool:submit({ delay = 0.05 }, identity, "ran")
    pool:close()
    assert.equal("ran", future:get(0))
  end)

  it("holds up termination only until it is cancelled", function()
    local pool <close> = luapool.single()
    local future = pool:submit({ delay = math.huge }, identity)
    pool:shutdown()
    assert.is_false(pool:await_termination(0.02))
    assert.is_true(future:cancel())
    assert.equal(0, pool:stats().scheduled)
    assert.is_true(pool:await_termination(PATIENCE))
  end)

  it("is handed back by shutdown_now, in order of due time", function()
    local pool <close> = luapool.single()
    local second = pool:submit({ delay = 2 * HOUR, name = "second" }, identity)
    pool:submit({ delay = HOUR, name = "first" }, identity)
    local unstarted = pool:shutdown_now()
    assert.same({ "first", "second" }, range(#unstarted, function(i) return unstarted[i].name end))
    assert.equal("cancelled", second:status())
  end)

  it("is waited for at the end of the script, unlike a periodic one", function()
    assert.same({ status = 0, stdout = "delayed\n", stderr = "" }, support.script [[
      local pool = require("luapool").single()
      pool:execute({ every = 0.001 }, function() end)
      pool:execute({ delay = 0.05 }, print, "delayed")
    ]])
  end)

  it("is one of 100,000 that can be pending, and cancelled in any order", function()
    local pool <close> = luapool.single { queue = 1 }
    local count = 100000
    local futures = range(count, function(i) return pool:submit({ delay = HOUR + i * 7919 % count }, math.abs, i) end)
    assert.same({ count, 0 }, { pool:stats().scheduled, pool:stats().workers })
    assert.equal("soon", pool:submit({ delay = 0.001 }, identity, "soon"):get(PATIENCE))
    for i = 1, count do
      futures[i * 31 % count + 1]:cancel()
    end
    assert.same({ 0, count }, { pool:stats().scheduled, pool:stats().cancelled })
  end)
end)

for _, option in ipairs { "every", "between" } do
  describe("a task with `" .. option .. "`", function()
    it("repeats after its delay until it is cancelled, and never succeeds", function()
      local pool <close> = luapool.single()
      local times, start = luapool.channel(0), luapool.now()
      local future = pool:submit({ [option] = 0.01, delay = 0.03 }, function() return times:send(luapool.now()) end)
      for run = 0, 4 do
        assert.is_true(receive(times) >= start + 0.03 + run * 0.01)
      end
      assert.is_false(future:wait(0))
      assert.is_true(future:cancel())
      assert.is_true(future:stopped(PATIENCE))
      assert.same({ "cancelled", 0 }, { future:status(), pool:stats().scheduled })
    end)

    it("first runs at once, and can be cancelled between runs", function()
      local pool <close> = luapool.single()
      local ran = luapool.channel()
      local future = pool:submit({ [option] = HOUR }, function() ran:send(true) end)
      receive(ran)
      support.eventually(function() return future:status() == "queued" end)
      assert.is_true(future:cancel())
      assert.same({ 0, 0 }, { pool:stats().scheduled, #ran })
    end)

    it("never overlaps itself", function()
      local pool <close> = luapool.fixed(4)
      local events = luapool.channel()
      pool:execute({ [option] = 0.0001 }, function()
        events:send("start")
        luapool.sleep(0.002)
        events:send("end")
      end)
      for _ = 1, 15 do
        assert.same({ "start", "end" }, { receive(events), (receive(events)) })
      end
    end)

    it("starts each run from the same captured values and arguments", function()
      local pool <close> = luapool.single()
      local seen, runs = luapool.channel(), 0
      pool:execute({ [option] = 0.001 }, function(list)
        runs, list[#list + 1] = runs + 1, true
        seen:send(runs + #list)
      end, {})
      assert.same({ 2, 2, 2 }, range(3, function() return receive(seen) end))
    end)

    it("can cancel itself", function()
      local pool <close> = luapool.single()
      local mail, ran = luapool.channel(), luapool.channel()
      local future = pool:submit({ [option] = 0.001 }, function()
        ran:send(true)
        if #ran == 3 then select(2, mail:receive()):cancel(false) end
      end)
      mail:send(future)
      assert.is_true(future:stopped(PATIENCE))
      assert.same({ "cancelled", 3 }, { future:status(), #ran })
    end)

    it("ends at a failure or an expiry, which is reported at once and once only", function()
      local result = support.script(([[
        local luapool = require "luapool"
        local pool, ran = luapool.single(), luapool.channel()
        local failing = pool:submit({ OPTION = 0.001, name = "sweep" }, function()
          ran:send(true)
          if #ran == 3 then error("disk full") end
        end)
        local slow = pool:submit({ OPTION = 0.001, name = "slow", time_limit = 0.02 }, luapool.sleep, 3600)
        luapool.wait_all { failing, slow }
        pool:close()
        io.stderr:write("still held\n")
        print(failing:status(), slow:status(), #ran)
      ]]):gsub("OPTION", option))
      assert.equal("failed\texpired\t3\n", result.stdout)
      assert.matches("periodic task 'sweep' failed, and will not run again: [^\n]*disk full.*still held\n$",
        result.stderr)
      assert.equal(1, select(2, result.stderr:gsub("periodic task 'slow' expired", "")))
    end)

    it("keeps running while the queue is full", function()
      local pool <close> = luapool.single { queue = 1, on_full = "discard_oldest" }
      local gate, ran = support.occupy(pool), luapool.channel()
      pool:submit(identity)
      local future = pool:submit({ [option] = 0.001 }, function() ran:send(true) end)
      await_none_scheduled(pool)
      pool:submit(identity)
      pool:submit(identity)
      gate:close()
      assert.is_true(receive(ran) and receive(ran))
      assert.is_true(future:cancel())
    end)

    describe("at shutdown", function()
      it("is cancelled between runs", function()
        local pool <close> = luapool.single()
        local future = pool:submit({ [option] = 1, delay = HOUR }, identity)
        pool:shutdown()
        assert.equal("cancelled", future:status())
        assert.equal("rejected", support.raises(function() pool:submit({ [option] = 1 }, identity) end).kind)
      end)

      it("finishes the run that has started", function()
        local pool <close> = luapool.single()
        local events, gate = luapool.channel(), luapool.channel()
        local future = pool:submit({ [option] = 0.001 }, function()
          events:send("start")
          gate:receive()
          events:send("end")
        end)
        receive(events)
        pool:shutdown()
        gate:close()
        pool:close()
        assert.same({ "cancelled", "end", 0 }, { future:status(), receive(events), #events })
      end)

      it("drops a run that is due but still queued", function()
        local pool <close> = luapool.single()
        local gate, ran = support.occupy(pool), luapool.channel()
        local future = pool:submit({ [option] = 0.001 }, function() ran:send(true) end)
        await_none_scheduled(pool)
        pool:shutdown()
        gate:close()
        pool:close()
        assert.same({ "cancelled", 0 }, { future:status(), #ran })
      end)
    end)

    it("needs a period above zero", function()
      local pool <close> = luapool.single()
      for _, period in ipairs { 0, -1, 0 / 0, "1" } do
        support.raises(function() pool:submit({ [option] = period }, identity) end, "'" .. option .. "'")
      end
    end)
  end)
end

describe("the two kinds of period", function()
  -- The start and end of each of the first runs, of which the very first takes `first` seconds and the others `rest`.
  local function runs(options, count, first, rest)
    local pool <close> = luapool.single()
    local log = luapool.channel(math.huge)
    pool:execute(options, function()
      local start = luapool.now()
      luapool.sleep(#log == 0 and first or rest)
      log:send { start = start, finish = luapool.now() }
    end)
    support.eventually(function() return #log >= count end)
    return range(count, function() return receive(log) end)
  end

  it("`between` counts from the end of a run", function()
    local log = runs({ between = 0.02 }, 4, 0.03, 0.03)
    for i = 2, #log do
      assert.is_true(log[i].start >= log[i - 1].finish + 0.02)
    end
  end)

  it("`every` counts from the first due time, so some pause is shorter than the period", function()
    local log, shortest = runs({ every = 0.1 }, 6, 0.08, 0.08), math.huge
    for i = 2, #log do
      shortest = math.min(shortest, log[i].start - log[i - 1].finish)
    end
    assert.is_true(shortest < 0.1)
  end)

  it("`every` skips the runs that an overrun missed", function()
    local log = runs({ every = 0.02 }, 7, 0.2, 0)
    assert.is_true(log[7].start >= log[1].finish + 5 * 0.02)
  end)

  it("cannot be combined, and a delay cannot be NaN", function()
    local pool <close> = luapool.single()
    support.raises(function() pool:submit({ every = 1, between = 1 }, identity) end, "cannot both")
    support.raises(function() pool:submit({ delay = 0 / 0 }, identity) end, "'delay'")
  end)
end)
