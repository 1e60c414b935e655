local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local function returning(...)
  local values = table.pack(...)
  return function() return table.unpack(values, 1, values.n) end
end

local function raising(value)
  return function() error(value, 0) end
end

describe("invoke_all", function()
  it("gives a settled future for each function, in order, whatever fails", function()
    local pool <close> = luapool.fixed(3)
    local meeting = luapool.channel(0)
    local futures = pool:invoke_all {
      function() return select(2, meeting:receive()) end,
      raising("second"),
      function() return meeting:send("first") and "third" end,
    }
    assert.same({ "done", "failed", "done" }, pools.statuses(futures))
    assert.same({ "first", "second", "third" }, { futures[1]:get(), pools.failure(futures[2]).value, futures[3]:get() })
  end)

  it("gives an empty list for an empty list", function() assert.same({}, luapool.single():invoke_all {}) end)

  it("takes more functions than the queue holds", function()
    local pool <close> = luapool.fixed(2, { queue = 1 })
    local fns = {}
    for i = 1, 100 do
      fns[i] = returning(i)
    end
    assert.equal(100, pool:invoke_all(fns)[100]:get(0))
    pools.has(pool, { done = 100 })
  end)

  it("cancels and interrupts what is unfinished at its deadline, and returns", function()
    local pool <close> = luapool.single()
    local start = luapool.now()
    local futures = pool:invoke_all({ pools.forever, pools.noop }, 0.03)
    assert.is_true(luapool.now() - start >= 0.03)
    assert.same({ "cancelled", "cancelled" }, pools.statuses(futures))
    assert.is_true(futures[1]:stopped(support.PATIENCE))
  end)

  it("submits nothing once the deadline has passed", function()
    local pool <close> = luapool.single()
    assert.same({ "cancelled", "cancelled" }, pools.statuses(pool:invoke_all({ pools.noop, pools.noop }, 0)))
    pools.has(pool, { largest = 0 })
  end)

  for _, policy in ipairs { "block", "caller_runs" } do
    it("keeps its deadline on a full pool under " .. policy, function()
      local pool <close> = luapool.single { queue = 0, on_full = policy }
      local gate = support.occupy(pool)
      local futures = pool:invoke_all({ pools.forever, pools.forever }, 0.02)
      assert.same({ "cancelled", "cancelled" }, pools.statuses(futures))
      gate:close()
    end)
  end

  it("gives rejected futures for what the pool discards", function()
    local pool <close> = luapool.single { queue = 0, on_full = "discard" }
    local gate = support.occupy(pool)
    assert.same({ "rejected" }, pools.statuses(pool:invoke_all { pools.noop }))
    gate:close()
  end)
end)

describe("invoke_any", function()
  it("gives every result of the first success, and cancels the rest", function()
    local pool <close> = luapool.fixed(3)
    local results = table.pack(pool:invoke_any { pools.forever, raising("no"), returning("yes", nil, 3) })
    assert.same({ "yes", nil, 3, n = 3 }, results)
    pools.reaches(pool, { done = 1, active = 0, queued = 0 })
  end)

  it("takes nil and false for successes", function()
    local pool <close> = luapool.single()
    assert.is_false(pool:invoke_any { returning(false), pools.forever })
    assert.equal(0, select("#", pool:invoke_any { pools.noop, pools.forever }))
  end)

  it("stops submitting once one has succeeded", function()
    local pool <close> = luapool.single { queue = 0, on_full = "caller_runs" }
    local gate = support.occupy(pool)
    assert.equal(1, pool:invoke_any { returning(1), returning(2), returning(3) })
    pools.has(pool, { submitted = 2 })
    gate:close()
  end)

  it("raises the last failure when all fail, and reports none of the others", function()
    assert.equal("", (pools.script [[
      local pool <close> = luapool.single()
      local fns = { function() error("first", 0) end, function() error("last", 0) end }
      local err = support.raises(function() pool:invoke_any(fns) end)
      assert(err.kind == "failed" and err.value == "last")
    ]]))
  end)

  it("raises a timeout at its deadline, and cancels the tasks", function()
    local pool <close> = luapool.single()
    local start = luapool.now()
    local err = support.raises(function() pool:invoke_any({ pools.forever, pools.forever }, 0.03) end)
    assert.equal("timeout", err.kind)
    assert.is_true(luapool.now() - start >= 0.03)
    pools.reaches(pool, { active = 0, queued = 0, done = 0 })
  end)

  it("refuses an empty list", function()
    support.raises(function() luapool.single():invoke_any {} end, "invoke_spec.lua", "at least one function")
  end)
end)

for _, call in ipairs { "invoke_all", "invoke_any" } do
  describe(call, function()
    -- From another thread, with one task running and two queued.
    local function invoke_elsewhere(pool)
      local caller = luapool.single():submit(function()
        return pool[call](pool, { pools.forever, pools.forever, pools.forever })
      end)
      pools.reaches(pool, { active = 1, queued = 2 })
      return caller
    end

    it("cancels what it submitted when a task is rejected, and raises that", function()
      local pool <close> = luapool.single { queue = 1, on_full = "abort" }
      local err = support.raises(function() pool[call](pool, { pools.forever, pools.forever, pools.noop }) end)
      assert.equal("rejected", err.kind)
      pools.has(pool, { cancelled = 2, rejected = 1 })
    end)

    it("cancels what it submitted when its caller is interrupted", function()
      local pool <close> = luapool.single()
      invoke_elsewhere(pool):cancel()
      pools.reaches(pool, { cancelled = 3, active = 0 })
    end)

    it("ends at shutdown_now, though some of its tasks were still queued", function()
      local pool <close> = luapool.single()
      local caller = invoke_elsewhere(pool)
      pool:shutdown_now()
      local ok, result = caller:try(support.PATIENCE)
      assert.equal(call == "invoke_all", ok)
      assert.equal("cancelled", ok and result[3]:status() or result.value.kind)
    end)

    it("works in a task of the same pool", function()
      local pool <close> = luapool.single()
      local outer = pool:submit(function() return pool[call](pool, { returning(5), returning(6) }) and true end)
      assert.is_true(outer:get(support.PATIENCE))
    end)

    it("checks every argument before it submits anything", function()
      local pool <close> = luapool.single()
      support.raises(function() pool[call](pool, pools.noop) end, "list of functions")
      support.raises(function() pool[call](pool, { pools.noop, "text" }) end, "item 2", "string")
      support.raises(function() pool[call](pool, { pools.noop, named = pools.noop }) end, "other keys")
      support.raises(function() pool[call](pool, { pools.noop }, 0 / 0) end, "NaN")
      support.raises(function() pool[call](pool, { pools.noop }, "1") end, "timeout", "string")
      pools.has(pool, { submitted = 0 })
    end)
  end)
end
