local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"
local socket = require "socket"

local identity, range = jobs.identity, jobs.range

local function readable(pool, timeout)
  return #socket.select({ { getfd = function() return pool:fd() end } }, nil, timeout or 0) == 1
end

-- What an event loop does, once.
local function turn(pool)
  assert.is_true(readable(pool, support.PATIENCE))
  return pool:poll()
end

local function settled(pool, ...)
  local future = pool:submit(...)
  future:wait()
  return future
end

describe("on_done", function()
  it("runs from poll only, once, with the same future, in the caller's state", function()
    local pool <close> = luapool.single()
    local future, calls = settled(pool, identity, 1), {}
    future:on_done(function(...) calls[#calls + 1] = table.pack(...) end)
    assert.same({}, calls)
    assert.same({ 1, 0 }, { pool:poll(), pool:poll() })
    assert.same({ { future, n = 1 } }, calls)
  end)

  it("runs in order of completion, and of attachment for one future", function()
    local pool <close> = luapool.single()
    local futures, order = range(3, function() return pool:submit({ delay = 3600 }, identity) end), {}
    for i, future in ipairs(futures) do
      future:on_done(function() order[#order + 1] = i .. "a" end)
      future:on_done(function() order[#order + 1] = i .. "b" end)
    end
    for _, i in ipairs { 2, 3, 1 } do
      futures[i]:cancel()
    end
    assert.equal(6, pool:poll())
    assert.equal("2a 2b 3a 3b 1a 1b", table.concat(order, " "))
  end)

  it("runs however the task ended, though nothing else holds its future", function()
    local pool = luapool.single { queue = 3, on_full = "discard" }
    local gate, seen = support.occupy(pool), {}
    local function note(future) seen[future:status()] = true end
    pool:submit(identity):on_done(note)
    pool:submit(error):on_done(note)
    pool:submit({ time_limit = 0.01 }, luapool.sleep, 3600):on_done(note)
    pool:submit(identity):on_done(note)
    pool:submit({ every = 1, delay = 3600 }, identity):on_done(note)
    collectgarbage()
    gate:close()
    pool:close()
    assert.same({ done = true, failed = true, expired = true, rejected = true, cancelled = true }, seen)
  end)

  it("lets go of a callback that has run", function()
    local pool <close> = luapool.single()
    local held = setmetatable({}, { __mode = "k" })
    do
      local function callback() return held end
      held[callback] = true
      settled(pool, identity):on_done(callback)
    end
    pool:poll()
    collectgarbage()
    assert.is_nil(next(held))
  end)

  it("refuses what is not a function", function()
    local pool <close> = luapool.single()
    support.raises(function() pool:submit(identity):on_done() end, "function expected")
  end)
end)

describe("poll", function()
  it("runs only its own pool's callbacks", function()
    local pool <close> = luapool.single()
    local other <close> = luapool.single()
    settled(other, identity):on_done(identity)
    assert.same({ 0, 1 }, { pool:poll(), other:poll() })
  end)

  it("leaves callbacks that become ready meanwhile to the next call", function()
    local pool <close> = luapool.single()
    local left = 3
    local function again(future)
      left = left - 1
      if left > 0 then future:on_done(again) end
    end
    settled(pool, identity):on_done(again)
    assert.same({ 1, 1, 1, false }, { turn(pool), turn(pool), turn(pool), readable(pool) })
  end)

  it("can be called by a callback, and so can close", function()
    for _, call in ipairs { "poll", "close" } do
      local pool <close> = luapool.single()
      local future, order = settled(pool, identity), {}
      future:on_done(function()
        pool[call](pool)
        order[#order + 1] = "outer"
      end)
      future:on_done(function() order[#order + 1] = "inner" end)
      pool:poll()
      assert.same({ "inner", "outer" }, order)
    end
  end)

  it("runs all that are ready, raises the first error and reports the others", function()
    local result = support.script [[
      local pool <close> = require("luapool").single()
      local future, first = pool:submit(math.abs, 1), {}
      future:wait()
      future:on_done(function() error(first) end)
      future:on_done(function() error("the second") end)
      future:on_done(function() print("the third") end)
      print(select(2, pcall(pool.poll, pool)) == first, pool:poll())
    ]]
    assert.equal("the third\ntrue\t0\n", result.stdout)
    assert.matches("a callback failed: [^\n]*the second", result.stderr)
  end)
end)

describe("fd", function()
  it("is readable exactly while a callback is ready", function()
    local pool <close> = luapool.single()
    local descriptor = pool:fd()
    settled(pool, identity)
    local future, gate = jobs.gated(pool)
    future:on_done(identity)
    assert.is_false(readable(pool))
    gate:close()
    assert.is_true(readable(pool, support.PATIENCE))
    assert.same({ true, 1, false }, { readable(pool), pool:poll(), readable(pool) })
    pool:close()
    assert.equal(descriptor, pool:fd())
  end)

  it("is readable at once if a callback was ready before it was asked for", function()
    local pool <close> = luapool.single()
    settled(pool, identity):on_done(identity)
    assert.is_true(readable(pool))
  end)

  it("is closed some time after its pool is collected", function()
    local highest = 0
    for i = 1, 200 do
      local pool <close> = luapool.single()
      highest = math.max(highest, pool:fd())
      if i % 20 == 0 then collectgarbage() end
    end
    assert.is_true(highest < 150)
  end)
end)

describe("await", function()
  it("yields until poll resumes it with the results", function()
    local pool <close> = luapool.single()
    local gate, results = luapool.channel(), nil
    local future = pool:submit(function() return 1, nil, select(2, gate:receive()) end)
    coroutine.wrap(function() results = table.pack(future:await()) end)()
    assert.equal(0, pool:poll())
    gate:send("last")
    future:wait()
    assert.is_nil(results)
    turn(pool)
    assert.same({ 1, nil, "last", n = 3 }, results)
  end)

  it("does not yield for a future that has settled", function()
    local pool <close> = luapool.single()
    local future = settled(pool, identity, "ready")
    assert.equal("ready", coroutine.wrap(function() return future:await() end)())
  end)

  it("raises the task's error in the coroutine, and from poll if that does not catch it", function()
    local pool <close> = luapool.single()
    local future, caught, closed = pool:submit({ delay = 3600 }, identity), nil, false
    coroutine.wrap(function()
      local _ <close> = setmetatable({}, { __close = function() closed = true end })
      caught = select(2, pcall(future.await, future))
      future:await()
    end)()
    future:cancel()
    assert.equal("cancelled", support.raises(function() pool:poll() end).kind)
    assert.same({ "cancelled", true }, { caught.kind, closed })
  end)

  it("survives being resumed by something else, and is then not resumed by poll", function()
    local pool <close> = luapool.single()
    local future, gate = jobs.gated(pool, "result")
    local waiter = coroutine.create(function() coroutine.yield(future:await()) end)
    assert.same({ { true }, { true } }, { { coroutine.resume(waiter) }, { coroutine.resume(waiter) } })
    gate:close()
    future:wait()
    assert.same({ true, "result" }, { coroutine.resume(waiter) })
    turn(pool)
    assert.equal("suspended", coroutine.status(waiter))
  end)

  it("leaves alone a coroutine that was closed", function()
    local pool <close> = luapool.single()
    local future, gate = jobs.gated(pool)
    local waiter = coroutine.create(future.await)
    coroutine.resume(waiter, future)
    coroutine.close(waiter)
    gate:close()
    assert.equal(1, turn(pool))
  end)

  it("points to get outside a coroutine", function()
    local result = support.script [[require("luapool").single():submit(math.abs, 1):await()]]
    jobs.contains(result.stderr, "script.lua:1: await must be called in a coroutine; elsewhere use get")
  end)
end)

describe("in a state that did not make the pool", function()
  local calls = {
    fd = function(pool) pool:fd() end,
    poll = function(pool) pool:poll() end,
    on_done = function(_, future) future:on_done(print) end,
    await = function(_, future) coroutine.wrap(future.await)(future) end,
  }
  for name, call in pairs(calls) do
    it(name .. " raises", function()
      local pool <close> = luapool.single()
      support.raises(function() pool:submit(call, pool, settled(pool, identity)):get() end,
        name .. " belongs to the state that made the pool")
    end)
  end

  it("a task may still use them on a pool of its own", function()
    local pool <close> = luapool.single()
    assert.equal("inner", pool:submit(function()
      local inner, result = luapool.single(), nil
      coroutine.wrap(function() result = inner:submit({ delay = 0.01 }, identity, "inner"):await() end)()
      inner:close()
      return result
    end):get())
  end)
end)

describe("closing", function()
  it("runs the pending callbacks, and those that they add", function()
    local total = 0
    do
      local pool <close> = luapool.fixed(2)
      for i = 1, 100 do
        pool:submit(identity, i):on_done(function(future)
          future:on_done(function() total = total + future:get() end)
        end)
      end
    end
    assert.equal(5050, total)
  end)

  it("keeps the error that left the scope when a callback fails too", function()
    local result = support.script [[
      print(pcall(function()
        local pool <close> = require("luapool").single()
        coroutine.wrap(function() pool:submit({ delay = 3600 }, print):await() end)()
        error("the real cause", 0)
      end))
    ]]
    assert.equal("false\tthe real cause\n", result.stdout)
  end)

  it("at the end of the script runs callbacks and resumes awaiters, the newest pool's first", function()
    assert.same({ status = 0, stdout = "end\n2\n1\n", stderr = "" }, support.script [[
      local luapool = require "luapool"
      local pool = luapool.single()
      local gate = luapool.channel()
      coroutine.wrap(function() print(pool:submit(function() return gate:receive() or 1 end):await()) end)()
      luapool.single():submit(math.abs, 2):on_done(function(future) print(future:get()) end)
      collectgarbage()
      gate:close()
      print("end")
    ]])
  end)

  it("at the end of the script keeps the handles that a callback captured", function()
    assert.same({ status = 0, stdout = "1\ttrue\n", stderr = "" }, support.script [[
      local luapool = require "luapool"
      local future, channel = luapool.single():submit(math.abs, 1), luapool.channel()
      future:on_done(function() print(future:get(), channel:send("late")) end)
    ]])
  end)

  it("at the end of the script reports a callback's error, and runs the others", function()
    local result = support.script [[
      local future = require("luapool").single():submit(math.abs, 1)
      future:on_done(function() error("too late") end)
      future:on_done(function() print("next") end)
    ]]
    assert.equal("next\n", result.stdout)
    assert.matches("a callback failed: [^\n]*too late", result.stderr)
  end)
end)
