local endless = require "spec.support.stop_endless"
local luapool = require "luapool"
local probe = require "stop_probe"
local stop = require "spec.support.stop"
local support = require "spec.support"

local PATIENCE = support.PATIENCE
local MOST_REPLACED = 64

-- Puts `count` tasks in a C function that ignores signals, and cancels them.
local function wedge(pool, count)
  local futures, before = {}, probe.held()
  for i = 1, count do futures[i] = pool:submit(probe.hold) end
  support.eventually(function() return probe.held() == before + count end, "the tasks to block")
  for _, future in ipairs(futures) do assert.is_true(future:cancel()) end
  return futures
end

local function await_stuck(pool, count)
  support.eventually(function() return pool:stats().stuck == count end, count .. " stuck workers")
end

local function release()
  probe.release(probe.held())
  support.eventually(function() return probe.held() == 0 end)
end

describe("a task that cannot be stopped", function()
  after_each(release)

  it("settles at once, is replaced, and stops when it comes back", function()
    local pool, _ <close> = stop.pool()
    local future = wedge(pool, 1)[1]
    assert.equal("cancelled", future:status())
    assert.equal("NEXT", pool:submit(string.upper, "next"):get(PATIENCE))
    local stats = pool:stats()
    assert.same({ 1, 1, false }, { stats.stuck, stats.workers, future:stopped(0) })
    release()
    assert.is_true(future:stopped(PATIENCE))
    await_stuck(pool, 0)
    stats = pool:stats()
    assert.same({ 1, 1, 1 }, { stats.workers, stats.cancelled, stats.done })
  end)

  it("does not hold up termination, and may outlive its pool", function()
    local ended = luapool.channel()
    local pool = luapool.single { terminated = function() ended:send(true) end }
    local future = wedge(pool, 1)[1]
    pool:close()
    assert.same({ "terminated", 1 }, { pool:state(), #ended })
    release()
    assert.is_true(future:stopped(PATIENCE))
    await_stuck(pool, 0)
    assert.equal(1, #ended)
  end)

  it("runs no more Lua when it comes back after its pool has terminated", function()
    local pool = luapool.single()
    local future = pool:submit(function()
      while true do pcall(probe.hold) end
    end)
    support.eventually(function() return probe.held() == 1 end)
    pool:shutdown_now()
    assert.is_true(pool:await_termination(PATIENCE))
    probe.release(1)
    assert.is_true(future:stopped(PATIENCE))
  end)

  it("is replaced up to a bound; past it tasks fail and do not hang, until a thread comes back", function()
    local pool, _ <close> = stop.pool { max = MOST_REPLACED }
    wedge(pool, MOST_REPLACED)
    await_stuck(pool, MOST_REPLACED)
    pool:configure { core = 1, max = 1 }
    support.eventually(function() return pool:stats().workers == 1 end)
    wedge(pool, 1)
    local ok, err = pcall(function() return pool:submit(os.time):get(PATIENCE) end)
    assert.is_false(ok)
    stop.mentions(tostring(err), "cannot start", "thread")
    support.raises(function() pool:submit(os.time):get(PATIENCE) end, "cannot start", "thread")
    release()
    await_stuck(pool, 0)
    assert.equal("BACK", pool:submit(string.upper, "back"):get(PATIENCE))
  end)

  for _, name in ipairs(stop.names(endless.unstoppable)) do
    it("in " .. name .. " is replaced, and left behind by a script that ends", function()
      stop.exited(stop.script(([[
        local task, pool, future = require("spec.support.stop_endless").unstoppable[%q], luapool.single()
        repeat -- on a loaded machine the interrupt may come before the task is beyond it
          future = stop.start(pool, task)
          luapool.sleep(0.01)
          future:cancel()
          assert(pool:submit(string.upper, "next"):get() == "NEXT")
        until not future:stopped(0)
        print(future:status(), pool:stats().stuck)
      ]]):format(name)), 0, "cancelled\t1\n")
    end)
  end

  it("fails the task that was running it on its own thread, and the pool carries on", function()
    local pool, _ <close> = stop.pool()
    local children = luapool.channel()
    local parent = pool:submit(function()
      local child = pool:submit(probe.hold)
      children:send(child)
      child:wait()
    end)
    support.eventually(function() return probe.held() == 1 end)
    select(2, children:receive()):cancel()
    assert.equal("failed", stop.failure(parent).kind)
    assert.equal("NEXT", pool:submit(string.upper, "next"):get(PATIENCE))
    release()
    assert.is_true(parent:stopped(PATIENCE))
    await_stuck(pool, 0)
  end)

  for _, reset in ipairs { "rollback", "fresh" } do
    it("expires on time in a finalizer, under reset = " .. reset, function()
      local pool, _ <close> = stop.pool { max = 1, reset = reset }
      local future
      repeat -- on a loaded machine the limit may pass before there is a finalizer
        future = pool:submit({ time_limit = 0.05 }, function() setmetatable({}, { __gc = probe.hold }) end)
        assert.equal("time_limit", stop.failure(future).limit)
        support.eventually(function() return probe.held() == 1 or future:stopped(0) end)
      until probe.held() == 1
      assert.equal("NEXT", pool:submit(string.upper, "next"):get(PATIENCE))
    end)
  end
end)
