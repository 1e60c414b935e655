local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local function with_backlog(options, running, queued)
  local pool = luapool.new(options)
  local gate = pools.hold(pool, running)
  return pool, gate, pools.submit_many(pool, queued, function() gate:receive() end)
end

describe("configure", function()
  it("changes core and max together, in either direction", function()
    local pool <close> = luapool.fixed(2)
    pool:configure { core = 6, max = 8 }
    pools.has(pool, { core = 6, max = 8 })
    pool:configure { core = 1, max = 1 }
    pools.has(pool, { core = 1, max = 1 })
  end)

  it("checks each change against the other settings, and applies all or none", function()
    local pool <close>, gate = with_backlog({ core = 2, max = 2, queue = 1, keep_alive = 0, on_full = "discard" }, 2, 1)
    for _, case in ipairs {
      { "'core' (3)", core = 3 },
      { "'max' (1)", max = 1 },
      { "'core_timeout'", core_timeout = true },
      { "'keep_alive'", max = 9, keep_alive = -1 },
      { "'name' cannot be changed", max = 9, name = "other" },
      { "did you mean 'max'", maxx = 9 },
    } do
      local text = table.remove(case)
      case.queue, case.on_full = 50, pools.noop
      support.raises(function() pool:configure(case) end, text)
      assert.equal("rejected", pool:submit(pools.noop):status())
      pools.has(pool, { core = 2, max = 2, queued = 1 })
    end
    gate:close()
  end)

  it("refuses a keep_alive of 0 while core_timeout is on", function()
    local pool <close> = luapool.fixed(1, { core_timeout = true })
    support.raises(function() pool:configure { keep_alive = 0 } end, "core_timeout", "keep_alive")
    pool:configure { keep_alive = 0, core_timeout = false }
  end)

  it("never interrupts a running task, not even the one that calls it", function()
    local pool <close> = luapool.fixed(2)
    local gate, other = support.occupy(pool)
    local caller = pool:submit(function()
      pool:configure { core = 0, max = 1, keep_alive = 0 }
      pool:shutdown()
      luapool.sleep(0.01)
      return luapool.cancelled()
    end)
    assert.is_false(caller:get())
    assert.equal("running", other:status())
    gate:close()
  end)
end)

describe("raising core", function()
  it("starts a worker for each queued task, up to the new core", function()
    local pool <close>, gate = with_backlog({ core = 1, max = 9, queue = 9 }, 1, 3)
    pool:configure { core = 3 }
    pools.stays(pool, { workers = 3, active = 3, queued = 1 })
    pool:configure { core = 9 }
    pools.stays(pool, { workers = 4, active = 4, queued = 0 })
    gate:close()
  end)

  it("starts nothing when the queue is empty", function()
    local pool <close> = luapool.new { core = 1, max = 4 }
    pool:configure { core = 4 }
    pools.has(pool, { workers = 0 })
  end)

  it("helps to drain the queue after shutdown", function()
    local pool <close>, gate = with_backlog({ core = 1, max = 3, queue = 9 }, 1, 2)
    pool:shutdown()
    pool:configure { core = 3 }
    pools.reaches(pool, { active = 3, queued = 0 })
    gate:close()
  end)
end)

describe("lowering core", function()
  it("leaves idle workers to their keep_alive in a pool that grows when full", function()
    local pool <close> = luapool.fixed(3, { grow = "when_full" })
    pools.warm(pool, 3)
    pool:configure { core = 1 }
    pools.stays(pool, { workers = 3 })
  end)

  it("dismisses idle workers at once in an eager pool", function()
    for _ = 1, 20 do
      local pool <close> = luapool.fixed(3, { keep_alive = math.huge })
      pools.warm(pool, 3)
      pool:configure { queue = 100 }
      pool:configure { core = 1 }
      pools.reaches(pool, { workers = 1 })
    end
  end)

  it("does not cut short the keep_alive of the workers that remain in core", function()
    local pool <close> = luapool.fixed(4, { keep_alive = 3600, core_timeout = true })
    pools.warm(pool, 4)
    pools.stays(pool, { active = 0 })
    pool:configure { core = 2 }
    pools.stays(pool, { workers = 2 })
  end)

  it("does not restart idle clocks when it is repeated", function()
    local pool <close> = luapool.fixed(3, { grow = "when_full", keep_alive = 0.1 })
    pools.warm(pool, 3)
    support.eventually(function()
      pool:configure { core = 1, keep_alive = 0.1 }
      return pool:stats().workers == 1
    end, "the pool to shrink")
  end)
end)

describe("lowering max", function()
  it("dismisses surplus idle workers at once", function()
    local pool <close> = luapool.new { core = 0, max = 5, keep_alive = math.huge }
    pools.warm(pool, 5)
    pool:configure { max = 2 }
    pools.stays(pool, { workers = 2 })
  end)

  it("dismisses busy workers as they finish, even with tasks queued", function()
    local pool <close> = luapool.new { core = 1, max = 4 }
    local first_gate, second_gate = pools.hold(pool, 4), luapool.channel()
    pools.submit_many(pool, 5, function() second_gate:receive() end)
    pool:configure { max = 2 }
    pools.stays(pool, { workers = 4, active = 4 })
    first_gate:close()
    pools.stays(pool, { workers = 2, active = 2, queued = 3, done = 4 })
    second_gate:close()
  end)
end)

describe("raising max", function()
  it("affects only later submits in a pool that grows when full", function()
    local pool <close>, gate = with_backlog({ core = 1, max = 1, queue = 2 }, 1, 2)
    pool:configure { max = 4 }
    pools.stays(pool, { workers = 1, queued = 2 })
    pool:submit(pools.noop):get()
    pools.has(pool, { workers = 2 })
    gate:close()
  end)

  it("starts on the backlog in an eager pool", function()
    local pool <close>, gate = with_backlog({ core = 1, max = 1 }, 1, 5)
    pool:configure { max = 4 }
    pools.stays(pool, { workers = 4, active = 4, queued = 2 })
    gate:close()
  end)
end)

describe("changing the time-outs", function()
  for name, case in pairs {
    ["a shorter keep_alive"] = { { core = 0, max = 2, keep_alive = math.huge }, { keep_alive = 0.1 } },
    ["core_timeout"] = { { core = 2, max = 2, keep_alive = 0.1 }, { core_timeout = true } },
  } do
    it(name .. " reaches workers that are already idle, and restarts their wait", function()
      local pool <close> = luapool.new(case[1])
      pools.warm(pool, 2)
      pools.stays(pool, { workers = 2, active = 0 })
      local changed = luapool.now()
      pool:configure(case[2])
      pools.reaches(pool, { workers = 0 })
      assert.is_true(luapool.now() - changed >= 0.1)
    end)
  end
end)

describe("shortening the queue", function()
  it("keeps the tasks that were accepted, and refuses new ones until they have drained", function()
    local pool <close>, gate, queued = with_backlog({ max = 1, queue = math.huge, on_full = "discard" }, 1, 3)
    pool:configure { queue = 2 }
    queued[1]:cancel()
    assert.equal("rejected", pool:submit(pools.noop):status())
    queued[2]:cancel()
    assert.equal("queued", pool:submit(pools.noop):status())
    gate:close()
    assert.is_true(queued[3]:try())
  end)
end)
