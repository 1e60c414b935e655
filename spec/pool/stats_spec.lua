local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

describe("stats", function()
  it("start at zero", function()
    local none = { p50 = 0, p99 = 0, max = 0 }
    assert.same({
      name = "new", state = "running", core = 1, max = 2,
      workers = 0, active = 0, queued = 0, scheduled = 0, largest = 0, stuck = 0, watched_bytes = 0,
      submitted = 0, done = 0, failed = 0, cancelled = 0, rejected = 0, expired = 0,
      wait = none, run = none, reset = none,
    }, luapool.new({ name = "new", core = 1, max = 2 }):stats())
  end)

  it("count every task under exactly one status", function()
    local pool <close> = luapool.single { queue = 2, on_full = "discard" }
    pool:submit(pools.noop):get()
    pools.failure(pool:submit(error))
    pools.failure(pool:submit({ time_limit = 0.001 }, pools.forever))
    local _, running = support.occupy(pool)
    local queued = pools.submit_many(pool, 5, pools.noop)
    pool:submit({ delay = 600 }, pools.noop)
    pools.has(pool, { submitted = 10, active = 1, queued = 2, scheduled = 1, done = 1, rejected = 3 })
    queued[1]:cancel()
    pools.has(pool, { submitted = 10, queued = 1, cancelled = 1 })
    running:cancel()
    queued[2]:get()
    pool:shutdown_now()
    pool:close()
    pools.has(pool, { submitted = 10, done = 2, failed = 1, expired = 1, cancelled = 3, rejected = 3 })
    pools.has(pool, { workers = 0, active = 0, queued = 0, scheduled = 0, largest = 1 })
  end)

  it("include a task as soon as get has returned", function()
    local pool <close> = luapool.fixed(2)
    for i = 1, 300 do
      pool:submit(pools.noop):get()
      pools.has(pool, { submitted = i, done = i, active = 0, queued = 0 })
    end
  end)

  it("count a worker that is in a hook as active", function()
    local entered, gate = luapool.channel(0), luapool.channel()
    local function hook()
      entered:send(true)
      gate:receive()
    end
    local pool <close> = luapool.single { before = hook, after = hook }
    pool:submit(pools.noop)
    for _ = 1, 2 do
      entered:receive()
      pools.has(pool, { active = 1, done = 0 })
      gate:send(true)
    end
  end)

  it("keep the peak and the counts of workers that have left", function()
    local pool <close> = luapool.cached { keep_alive = 0 }
    pools.warm(pool, 4)
    pools.stays(pool, { workers = 0, largest = 4, done = 4 })
    pools.warm(pool, 1)
    pools.has(pool, { largest = 4, done = 5 })
  end)

  it("time the wait, the run and the reset in seconds", function()
    local pool <close> = luapool.single()
    local start = luapool.now()
    pool:submit(luapool.sleep, 0.05)
    luapool.wait_all(pools.submit_many(pool, 50, function() _G.DIRTY = true end))
    assert.is_true(pool:stats().watched_bytes > 0)
    pool:close()
    local stats, elapsed = pool:stats(), luapool.now() - start
    assert.is_true(stats.run.max >= 0.04 and stats.run.p50 < stats.run.max)
    for _, timing in ipairs { stats.wait, stats.run, stats.reset } do
      assert.is_true(0 < timing.p50 and timing.p50 <= timing.p99 and timing.p99 <= timing.max)
      assert.is_true(timing.max <= 1.25 * elapsed)
    end
  end)
end)
