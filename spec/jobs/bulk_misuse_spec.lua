local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"

local identity, list = jobs.identity, { 1, 2, 3 }

for _, call in ipairs { "map", "imap" } do
  describe(call .. " refuses, at the caller's line,", function()
    local cases = {
      { "arguments in the wrong order", "needs a function first", list, identity },
      { "a missing list", "needs a list", identity },
      { "a string", "needs a list", identity, "abc" },
      { "a table with only other keys", "other keys", identity, { a = 1 } },
      { "a share with only other keys", "other keys", identity, luapool.share { a = 1 } },
      { "a channel", "needs a list", identity, luapool.channel() },
      { "a file", "needs a list", identity, io.stdin },
      { "options that are no table", "must be a table", identity, list, 4 },
      { "an unknown option", "did you mean 'chunk'", identity, list, { chunks = 2 } },
      { "a chunk of 0", "'chunk' must be at least 1", identity, list, { chunk = 0 } },
      { "a fractional chunk", "'chunk' must be an integer", identity, list, { chunk = 1.5 } },
      { "progress of another type", "'progress'", identity, list, { progress = "yes" } },
      { "ordered of another type", "'ordered'", identity, list, { ordered = 0 } },
      { "a time_limit of 0", "'time_limit'", identity, list, { time_limit = 0 } },
      { "a period", "'every'", identity, list, { every = 1 } },
      { "an item that cannot travel", "item 1", identity, { coroutine.create(print) } },
    }
    for _, case in ipairs(cases) do
      it(case[1], function()
        local pool <close> = luapool.single()
        support.raises(function()
          local step = pool[call](pool, case[3], case[4], case[5])
          if call == "imap" then step() end
        end, case[2], "bulk_misuse_spec.lua:")
        assert.equal(0, pool:stats().submitted)
      end)
    end

    it("a function that cannot travel", function()
      local pool <close> = luapool.single()
      local thread = coroutine.create(print)
      support.raises(function() pool[call](pool, function() return thread end, list) end, "upvalue 'thread'")
    end)
  end)
end

describe("map", function()
  it("refuses an iterator and `ordered`, which belong to imap", function()
    local pool <close> = luapool.single()
    support.raises(function() pool:map(identity, (jobs.counter(3))) end, "needs a list, not a function")
    support.raises(function() pool:map(identity, list, { ordered = false }) end, "'ordered'")
  end)

  it("names the item whose result cannot travel", function()
    local pool <close> = luapool.single()
    local err = support.raises(function()
      pool:map(function(x) return x == 2 and coroutine.create(print) end, list, { chunk = 3 })
    end, "cannot travel")
    assert.equal(2, err.index)
  end)

  it("cancels what it sent before an item that cannot travel", function()
    local pool <close> = luapool.fixed(2)
    support.raises(function() pool:map(function() repeat until false end, { 1, 2, coroutine.create(print) }) end,
      "item 3")
    jobs.await_idle(pool)
  end)

  it("is rejected by a pool that is shut down, whatever on_full says", function()
    for _, policy in ipairs { "block", "discard", "caller_runs" } do
      local pool = luapool.single { on_full = policy }
      pool:close()
      assert.equal("rejected", support.raises(function() pool:map(identity, list) end).kind)
    end
  end)
end)

describe("waiting for several futures refuses, at the caller's line,", function()
  for _, call in ipairs { "as_completed", "wait_all", "wait_any" } do
    it("what is no list of futures or no timeout, in " .. call, function()
      local pool <close> = luapool.single()
      local future = pool:submit(identity)
      local function refuses(text, futures, timeout)
        support.raises(function() luapool[call](futures, timeout) end, text, "bulk_misuse_spec.lua:")
      end
      refuses("expected a list of futures", future)
      refuses("item 2 of the list must be a future", { future, 7 })
      refuses("other keys", { future, named = future })
      refuses("must be a number", { future }, "1")
      refuses("NaN", { future }, 0 / 0)
    end)
  end
end)
