local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

describe("a new pool", function()
  it("is running, has no workers, and is as wide as the usable processors", function()
    local pool <close> = luapool.new()
    assert.equal("running", pool:state())
    pools.has(pool, { workers = 0, largest = 0, submitted = 0, core = luapool.cpus(), max = luapool.cpus() })
  end)

  it("counts only the processors that the process may use", function()
    local first = support.read("/proc/self/status"):match("Cpus_allowed_list:%s*(%d+)")
    local result = support.shell(("taskset -c %s %s -e %s"):format(first, support.lua,
      support.quote [[local luapool = require "luapool" print(luapool.cpus(), luapool.new():stats().max)]]))
    assert.equal("1\t1\n", result.stdout)
  end)

  it("takes core from max, and max from core", function()
    pools.has(luapool.new { max = 5 }, { core = 5, max = 5 })
    pools.has(luapool.new { core = 7 }, { core = 7, max = 7 })
    pools.has(luapool.new { core = 0, max = 3 }, { core = 0, max = 3 })
  end)

  it("has the name it was given, or else a numbered one of its own", function()
    assert.equal("luapool.pool: images", tostring(luapool.new { name = "images" }))
    local first, second = luapool.new():stats().name, luapool.new():stats().name
    assert.matches("^pool%-%d+$", first)
    assert.not_equal(first, second)
  end)

  it("queues 10000 tasks", function()
    local pool <close> = luapool.single { on_full = "discard" }
    local gate = support.occupy(pool)
    local futures = pools.submit_many(pool, 10001, pools.noop)
    pools.has(pool, { queued = 10000, rejected = 1 })
    assert.equal("rejected", futures[10001]:status())
    gate:close()
  end)

  it("accepts whole floats and an endless keep_alive", function()
    local pool <close> = luapool.new { core = 1.0, max = 2 ^ 2, queue = 1e3, keep_alive = math.huge }
    pools.has(pool, { core = 1, max = 4 })
  end)

  it("leaves the options as they were, and does not follow later changes to them", function()
    local options = { max = 2, name = "kept" }
    local pool <close> = luapool.new(options)
    assert.same({ max = 2, name = "kept" }, options)
    options.max, options.name = 9, "changed"
    pools.has(pool, { max = 2, name = "kept" })
  end)
end)

describe("the presets", function()
  it("fixed(n) runs n tasks at once and queues the rest", function()
    local pool <close> = luapool.fixed(3)
    local gate = pools.hold(pool, 3)
    pool:submit(pools.noop)
    pools.stays(pool, { core = 3, max = 3, workers = 3, active = 3, queued = 1 })
    gate:close()
  end)

  it("fixed(n) can be resized", function()
    local pool <close> = luapool.fixed(1)
    pool:configure { core = 2, max = 4 }
    pools.has(pool, { core = 2, max = 4 })
  end)

  it("single() runs tasks on one worker in submission order", function()
    local pool <close> = luapool.single()
    local order, expected = luapool.channel(), {}
    for i = 1, 1000 do
      expected[i] = i
      pool:execute(pools.send, order, i)
    end
    pool:close()
    assert.same(expected, pools.drain(order))
    pools.has(pool, { largest = 1 })
  end)

  it("single() cannot be resized, but its other settings can change", function()
    local pool <close> = luapool.single()
    support.raises(function() pool:configure { max = 2 } end, "not resizable")
    support.raises(function() pool:configure { core = 0 } end, "not resizable")
    pool:configure { queue = 0, on_full = "discard" }
    local gate = support.occupy(pool)
    assert.equal("rejected", pool:submit(pools.noop):status())
    pools.has(pool, { core = 1, max = 1 })
    gate:close()
  end)

  it("cached() starts a worker for each task that finds none idle, and queues nothing", function()
    local pool <close> = luapool.cached()
    local gate = pools.hold(pool, 12)
    pools.has(pool, { core = 0, max = 1024, workers = 12, queued = 0 })
    gate:close()
  end)

  it("cached() reuses an idle worker", function()
    local pool <close> = luapool.cached()
    for i = 1, 200 do
      assert.equal(i, pool:submit(pools.echo, i):get())
    end
    pools.has(pool, { largest = 1 })
  end)

  it("take further options last", function()
    pools.has(luapool.fixed(2, { name = "f" }), { name = "f", max = 2 })
    pools.has(luapool.single { name = "s" }, { name = "s", max = 1 })
    pools.has(luapool.cached { name = "c", max = 8 }, { name = "c", core = 0, max = 8 })
  end)
end)

describe("prestart", function()
  it("fills the pool up to core with idle workers, and says how many it added", function()
    local pool <close> = luapool.new { core = 3, max = 5 }
    pool:submit(pools.noop):get()
    assert.equal(2, pool:prestart())
    assert.equal(0, pool:prestart())
    pools.stays(pool, { workers = 3, active = 0, queued = 0, submitted = 1, done = 1, cancelled = 0 })
  end)

  it("runs init before there is any task", function()
    local ran = luapool.channel()
    local pool <close> = luapool.fixed(2, { init = function() ran:send(true) end })
    pool:prestart()
    assert.is_true(ran:receive(support.PATIENCE))
    assert.is_true(ran:receive(support.PATIENCE))
  end)

  it("starts nothing when core is 0, or after shutdown", function()
    assert.equal(0, luapool.cached():prestart())
    local pool <close> = luapool.fixed(2)
    pool:shutdown()
    assert.equal(0, pool:prestart())
  end)

  it("leaves workers that a hand-off can use at once", function()
    for _ = 1, 20 do
      local pool <close> = luapool.fixed(2, { queue = 0, on_full = "abort" })
      pool:prestart()
      assert.is_true(luapool.wait_all(pools.submit_many(pool, 2, pools.noop), support.PATIENCE))
    end
  end)
end)
