local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"

local identity, PATIENCE = jobs.identity, support.PATIENCE

local function increment(x) return x + 1 end

local function chain(future, length)
  for _ = 1, length do
    future = future:next(increment)
  end
  return future
end

describe("next", function()
  it("runs a function of all the results on a worker", function()
    local pool <close> = luapool.single()
    local future = pool:submit(function() return 1, nil, "three", nil end):next(function(...)
      return luapool.worker_id(), table.pack(...)
    end)
    assert.same({ 1, { 1, nil, "three", n = 4 } }, { future:get() })
  end)

  it("gives each follower its own copy, before or after the future has settled", function()
    local pool <close> = luapool.single()
    local parent, gate = jobs.gated(pool, {})
    local function append(list)
      list[#list + 1] = "x"
      return #list
    end
    local early = parent:next(append)
    assert.equal("queued", early:status())
    gate:close()
    assert.same({ 1, 1, {} }, { early:get(), parent:next(append):get(), parent:get() })
  end)

  it("holds no worker while it waits", function()
    local pool <close> = luapool.fixed(2)
    local parent, gate = jobs.gated(pool, 0)
    local last = chain(parent, 10)
    assert.equal("free", pool:submit(identity, "free"):get(PATIENCE))
    gate:close()
    assert.equal(10, last:get())
  end)

  it("passes an error through without running", function()
    local pool <close> = luapool.single()
    local ran = luapool.channel()
    local last = pool:submit(identity, 1):next(function() error({ code = 7 }) end):next(function() ran:send(true) end)
    local _, err = chain(last, 3):try()
    assert.same({ "failed", { code = 7 }, 0 }, { err.kind, err.value, #ran })
    jobs.contains(err.traceback, "next_spec.lua")
  end)

  it("passes a cancellation, an expiry and a rejection through", function()
    local pool <close> = luapool.single { queue = 1, on_full = "discard" }
    local gate = support.occupy(pool)
    local parents = { expired = pool:submit({ start_within = 0.05 }, identity) }
    parents.expired:wait()
    parents.cancelled = pool:submit(identity)
    parents.rejected = pool:submit(identity)
    parents.cancelled:cancel()
    for kind, parent in pairs(parents) do
      local last = chain(parent, 2)
      assert.same({ kind, kind }, { select(2, last:try()).kind, last:status() })
    end
    gate:close()
  end)

  it("is cancelled with its followers, and without its parent", function()
    local pool <close> = luapool.single()
    local parent, gate = jobs.gated(pool, 1)
    local middle = parent:next(increment)
    local last = middle:next(increment)
    assert.is_true(middle:cancel())
    assert.equal("cancelled", select(2, last:try()).kind)
    gate:close()
    assert.equal(1, parent:get())
  end)

  it("reports a failure once if nobody reads the chain, and not if its end is read", function()
    local result = support.script [[
      local pool <close> = require("luapool").single()
      pool:submit(error, "was read"):next(print):next(print):try()
      pool:submit(error, "overlooked"):next(print):next(print):wait()
    ]]
    assert.same({ 0, "" }, { result.status, result.stdout })
    assert.equal(1, select(2, result.stderr:gsub("overlooked", "")), result.stderr)
    assert.is_nil(result.stderr:find("was read"))
  end)

  for _, policy in ipairs { "block", "abort", "caller_runs", "discard", "discard_oldest" } do
    it("is accepted by a full queue under on_full = " .. policy, function()
      local pool <close> = luapool.single { queue = 1, on_full = policy }
      local parent = pool:submit(identity, 0)
      parent:wait()
      local gate = support.occupy(pool)
      local queued = pool:submit(identity, "queued")
      local followers = jobs.range(5, function(i) return chain(parent, i) end)
      gate:close()
      assert.same(jobs.range(5), jobs.range(5, function(i) return followers[i]:get() end))
      assert.equal("queued", queued:get())
    end)
  end

  it("still runs after shutdown if it was attached before, and is rejected otherwise", function()
    local pool <close> = luapool.single()
    local parent, gate = jobs.gated(pool, 0)
    local last = chain(parent, 3)
    pool:shutdown()
    local ok, err = pcall(parent.next, parent, increment)
    gate:close()
    assert.same({ false, "rejected", 3 }, { ok, err.kind, last:get() })
  end)

  it("refuses what is not a function", function()
    local pool <close> = luapool.single()
    support.raises(function() pool:submit(identity):next("print") end, "function expected")
  end)

  describe("in a long chain", function()
    local LENGTH = support.sanitizer and 10000 or 100000

    it("runs every link", function()
      local pool <close> = luapool.fixed(2)
      local parent, gate = jobs.gated(pool, 0)
      local last = chain(parent, LENGTH)
      gate:close()
      assert.equal(LENGTH, last:get(PATIENCE))
    end)

    it("carries an error to the end, and is freed without recursion", function()
      local pool <close> = luapool.fixed(2)
      local parent, gate = jobs.gated(pool, {})
      do
        local last = chain(parent, LENGTH)
        gate:close()
        support.raises(function() last:get(PATIENCE) end, "arithmetic on a table")
      end
      collectgarbage()
      assert.equal(LENGTH, pool:stats().failed)
    end)

    it("can be awaited by the pool's only worker", function()
      local pool <close> = luapool.single()
      assert.equal(2000, pool:submit(function() return chain(pool:submit(identity, 0), 2000):get() end):get(PATIENCE))
    end)
  end)
end)
