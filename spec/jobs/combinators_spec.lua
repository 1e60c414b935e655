local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"

local identity, range, PATIENCE = jobs.identity, jobs.range, support.PATIENCE

-- Futures of 1, 2, ... count, and for each the gate that lets it finish.
local function gated(pool, count)
  local futures, gates = {}, {}
  for i = 1, count do
    futures[i], gates[i] = jobs.gated(pool, i)
  end
  return futures, gates
end

local function completion_order(futures, timeout)
  local order = {}
  for index in luapool.as_completed(futures, timeout) do
    order[#order + 1] = index
  end
  return order
end

describe("as_completed", function()
  it("gives each future, with its index, as it settles", function()
    local pool <close> = luapool.fixed(4)
    local futures, gates = gated(pool, 4)
    local plan, seen = { 3, 1, 4, 2 }, {}
    gates[plan[1]]:close()
    for index, future in luapool.as_completed(futures) do
      assert.is_true(rawequal(futures[index], future))
      seen[#seen + 1] = future:get(0)
      if #seen < 4 then gates[plan[#seen + 1]]:close() end
    end
    assert.same(plan, seen)
  end)

  it("gives those that had settled in that order, however they ended, and a repeated one twice", function()
    local pool <close> = luapool.single()
    local cancelled = pool:submit({ delay = 3600 }, identity)
    cancelled:cancel()
    local read = pool:submit(identity, 1)
    read:get()
    local failed = pool:submit(error, "x")
    assert.is_false((failed:try()))
    assert.same({ 3, 2, 1 }, completion_order({ failed, read, cancelled }, 0))
    assert.equal(2, #completion_order({ failed, failed }, 0))
    assert.same({}, completion_order({}))
  end)

  it("raises a timeout that counts the rest, and cancels nothing", function()
    local pool <close> = luapool.fixed(3)
    local futures, gates = gated(pool, 3)
    gates[2]:close()
    futures[2]:wait()
    assert.equal("timeout", support.raises(function() completion_order(futures, 0.01) end, "2 of 3").kind)
    gates[1]:close()
    gates[3]:close()
    assert.same({ 1, 3 }, { futures[1]:get(), futures[3]:get() })
  end)

  it("leaves the tasks alone when the loop is left, and ignores changes to the list", function()
    local pool <close> = luapool.fixed(2)
    local futures, gates = gated(pool, 2)
    local first, second = futures[1], futures[2]
    do
      local step, _, _, _ <close> = luapool.as_completed(futures)
      futures[1] = nil
      gates[1]:close()
      assert.same({ 1, first }, { step() })
    end
    gates[2]:close()
    assert.equal(2, second:get())
  end)

  it("gives each of many futures from two pools once", function()
    local even <close> = luapool.fixed(2)
    local odd <close> = luapool.fixed(2)
    local order = completion_order(range(20000, function(i) return (i % 2 == 0 and even or odd):submit(identity) end))
    table.sort(order)
    assert.equal(table.concat(range(20000), " "), table.concat(order, " "))
  end)
end)

describe("wait_all", function()
  it("is true only when all have settled, and cancels nothing", function()
    local pool <close> = luapool.fixed(2)
    local futures, gates = gated(pool, 2)
    gates[1]:close()
    assert.is_false(luapool.wait_all(futures, 0))
    assert.is_false(luapool.wait_all(futures, 0.01))
    gates[2]:close()
    assert.is_true(luapool.wait_all(futures))
    assert.is_true(luapool.wait_all(futures, -1))
    assert.equal(2, futures[2]:get(0))
    assert.is_true(luapool.wait_all({}))
  end)

  it("neither raises a failure nor counts it as read", function()
    local result = support.script [[
      local luapool = require "luapool"
      local pool <close> = luapool.single()
      assert(luapool.wait_all { pool:submit(error, "overlooked") })
    ]]
    assert.equal(0, result.status)
    jobs.contains(result.stderr, "overlooked")
  end)

  it("lets a task wait for thousands of another pool's futures", function()
    local pool <close> = luapool.fixed(2)
    local waiter <close> = luapool.single()
    assert.is_true(waiter:submit(function()
      return luapool.wait_all(range(5000, function(i) return pool:submit(identity, i) end), PATIENCE)
    end):get())
  end)
end)

describe("wait_any", function()
  it("gives nil while none has settled, and then the one that has", function()
    local pool <close> = luapool.fixed(3)
    local futures, gates = gated(pool, 3)
    assert.is_nil(luapool.wait_any(futures, 0))
    assert.is_nil(luapool.wait_any(futures, 0.01))
    gates[2]:close()
    assert.same({ 2, futures[2] }, { luapool.wait_any(futures) })
    futures[1]:cancel()
    assert.same({ 1, futures[1] }, { luapool.wait_any(futures, 0) })
    gates[3]:close()
    assert.equal(3, futures[3]:get())
  end)

  it("gives nil at once for an empty list", function() assert.is_nil(luapool.wait_any({})) end)
end)

describe("a task that waits for tasks of its own pool of one worker", function()
  local waits = {
    as_completed = function(futures, timeout) return #completion_order(futures, timeout) == #futures end,
    wait_all = luapool.wait_all,
    wait_any = function(futures, timeout) return luapool.wait_any(futures, timeout) ~= nil end,
  }
  for name, wait in pairs(waits) do
    it("does not deadlock in " .. name, function()
      local pool <close> = luapool.single()
      for _, timeout in ipairs { math.huge, PATIENCE } do
        for _, make in ipairs {
          function() return pool:submit(identity) end,
          function() return pool:submit(identity):next(identity) end,
          function() return pool:submit({ delay = 0.01 }, identity) end,
        } do
          assert.is_true(pool:submit(function() return wait(range(5, make), timeout) end):get(PATIENCE))
        end
      end
    end)
  end
end)
