local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

describe("an idle worker", function()
  it("leaves above core, but only after a whole keep_alive", function()
    local pool <close> = luapool.new { core = 1, max = 3, keep_alive = 0.1 }
    local gate = pools.hold(pool, 3)
    local released = luapool.now()
    gate:close()
    support.eventually(function() return pool:stats().workers < 3 end)
    assert.is_true(luapool.now() - released >= 0.1)
    pools.stays(pool, { workers = 1, largest = 3 })
  end)

  it("leaves on finding the queue empty when keep_alive is 0", function()
    local pool <close> = luapool.new { core = 1, max = 3, keep_alive = 0 }
    pools.warm(pool, 3)
    pools.stays(pool, { workers = 1 })
  end)

  it("leaves though it was the first, since none is marked as core", function()
    local pool <close> = luapool.new { core = 1, max = 2, keep_alive = 0.01 }
    local first_gate, second_gate = support.occupy(pool), (support.occupy(pool))
    first_gate:close()
    pools.reaches(pool, { workers = 1 })
    second_gate:close()
    pools.reaches(pool, { active = 0 })
    assert.equal(2, pool:submit(luapool.worker_id):get())
  end)

  it("stays within core however short keep_alive is", function()
    local pool <close> = luapool.fixed(2, { keep_alive = 0 })
    pools.warm(pool, 2)
    pools.stays(pool, { workers = 2 })
  end)

  it("leaves within core too under core_timeout, and the pool grows back", function()
    local pool <close> = luapool.fixed(2, { keep_alive = 0.01, core_timeout = true })
    for _ = 1, 2 do
      pools.warm(pool, 2)
      pools.reaches(pool, { workers = 0 })
    end
    pools.has(pool, { done = 4, state = "running" })
  end)

  it("is not kept alive by a trickle of tasks that one worker can serve", function()
    local pool <close> = luapool.new { core = 1, max = 4, keep_alive = 0.1 }
    pools.warm(pool, 4)
    support.eventually(function()
      pool:submit(pools.noop):get()
      return pool:stats().workers == 1
    end, "the pool to shrink")
  end)

  it("does not leave while tasks are queued", function()
    local starts = luapool.channel()
    local pool <close> =
      luapool.new { core = 0, max = 1, keep_alive = 0, init = function() starts:send(true) end }
    local gate = support.occupy(pool)
    pools.submit_many(pool, 500, pools.noop)
    gate:close()
    pools.reaches(pool, { done = 501, workers = 0 })
    assert.equal(1, #starts)
  end)
end)

describe("an idle pool", function()
  it("uses no processor time to speak of", function()
    local _, stdout = pools.script [[
      local pool <close> = luapool.new { core = 2, max = 4, time_limit = 600 }
      pools.warm(pool, 4)
      luapool.wait_all(pools.submit_many(pool, 2000, pools.noop))
      local waiting = pool:submit({ delay = 600 }, pools.noop)
      luapool.sleep(0.1)
      local start = os.clock()
      waiting:wait(0.5)
      print(os.clock() - start)
      waiting:cancel()
    ]]
    assert.is_true(tonumber(stdout) < 0.025, stdout)
  end)
end)
