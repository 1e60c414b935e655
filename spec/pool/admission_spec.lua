local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local function jdk(core, max, queue, on_full)
  return luapool.new { core = core, max = max, queue = queue, on_full = on_full or "abort", grow = "when_full" }
end

local function is_refused(pool, ...)
  local accepted, err = pcall(pool.submit, pool, ...)
  return not accepted and err.kind == "rejected"
end

describe("a pool that grows when full", function()
  it("starts a worker below core even when another is idle", function()
    local pool <close> = jdk(3, 3, 5)
    for workers = 1, 3 do
      assert.equal(workers, pool:submit(luapool.worker_id):get())
      pools.has(pool, { workers = workers })
    end
  end)

  it("fills core, then the queue, then max, and then refuses", function()
    local pool <close> = jdk(1, 2, 2)
    local gate = support.occupy(pool)
    pools.submit_many(pool, 2, pools.noop)
    pools.stays(pool, { workers = 1, queued = 2 })
    local second_gate = support.occupy(pool)
    pools.has(pool, { workers = 2, queued = 2 })
    assert.is_true(is_refused(pool, pools.noop))
    gate:close()
    second_gate:close()
  end)

  it("gives an overflow worker the new task, ahead of those queued", function()
    local pool <close> = jdk(1, 2, 2)
    local gate, order = support.occupy(pool), luapool.channel()
    local futures = {}
    for i = 1, 3 do
      futures[i] = pool:submit(pools.send, order, i)
    end
    luapool.wait_all(futures)
    assert.same({ 3, 1, 2 }, pools.drain(order))
    gate:close()
  end)

  for core, workers in pairs { [0] = 1, [2] = 2 } do
    it(("keeps to %d workers with core %d and an unbounded queue"):format(workers, core), function()
      local pool <close> = jdk(core, 8, math.huge)
      local gate = pools.hold(pool, workers)
      pools.submit_many(pool, 12000, pools.noop)
      pools.stays(pool, { workers = workers, queued = 12000 })
      gate:close()
    end)
  end
end)

describe("an eager pool", function()
  it("starts workers up to max before it queues", function()
    local pool <close> = luapool.new { core = 1, max = 3, queue = 1, grow = "eager", on_full = "abort" }
    local gate = pools.hold(pool, 3)
    pools.has(pool, { workers = 3, queued = 0 })
    pool:submit(pools.noop)
    pools.has(pool, { workers = 3, queued = 1 })
    assert.is_true(is_refused(pool, pools.noop))
    gate:close()
  end)

  it("does not grow past core while a worker is idle", function()
    local pool <close> = luapool.new { core = 1, max = 8 }
    for _ = 1, 500 do
      pool:submit(pools.noop):get()
    end
    pools.has(pool, { largest = 1 })
  end)

  it("is the default, unless a finite queue was given", function()
    for queue, workers in pairs { [false] = 3, [math.huge] = 3, [10] = 1 } do
      local pool <close> = luapool.new { core = 1, max = 3, queue = queue or nil }
      local gate = luapool.channel()
      pools.submit_many(pool, 3, function() gate:receive() end)
      pools.has(pool, { workers = workers, queued = 3 - workers })
      gate:close()
    end
  end)

  it("takes a burst as large as its idle workers and its queue", function()
    local pool <close> = luapool.fixed(4, { queue = 1, grow = "eager", on_full = "abort" })
    pools.warm(pool, 4)
    for _ = 1, 100 do
      assert.is_true(luapool.wait_all(pools.submit_many(pool, 5, pools.noop), support.PATIENCE))
    end
  end)
end)

describe("a hand-off queue", function()
  it("takes a task only when a worker is free, and is always empty", function()
    local pool <close> = jdk(1, 1, 0)
    local gate, first = support.occupy(pool)
    assert.is_true(is_refused(pool, pools.noop))
    gate:close()
    first:get()
    pool:submit(pools.noop)
    pools.has(pool, { queued = 0 })
  end)

  it("has room again as soon as get has returned", function()
    local pool <close> = jdk(1, 1, 0)
    for i = 1, 2000 do
      assert.equal(i, pool:submit(pools.echo, i):get())
    end
  end)
end)

describe("queue_bytes", function()
  local large = ("x"):rep(40000)

  it("fills a queue that has slots to spare, and frees with each task that leaves", function()
    local pool <close> = luapool.single { queue_bytes = 100000, on_full = "abort" }
    local gate = support.occupy(pool)
    local queued = pools.submit_many(pool, 2, pools.noop, large)
    assert.is_true(is_refused(pool, pools.noop, large))
    assert.is_false(is_refused(pool, pools.noop, "small"))
    queued[1]:cancel()
    assert.is_false(is_refused(pool, pools.noop, large))
    gate:close()
  end)

  it("counts captured values as it counts arguments", function()
    local pool <close> = luapool.single { queue_bytes = 50000, on_full = "abort" }
    local gate = support.occupy(pool)
    local function task() return #large end
    pool:submit(task)
    assert.is_true(is_refused(pool, task))
    gate:close()
  end)

  it("lets a task of any size into an empty queue", function()
    local pool <close> = luapool.single { queue_bytes = 10, on_full = "abort" }
    local gate = support.occupy(pool)
    local future = pool:submit(string.len, large)
    gate:close()
    assert.equal(#large, future:get())
  end)

  it("does not bound an unbounded queue", function()
    local pool <close> = luapool.single { queue = math.huge, queue_bytes = 10, on_full = "abort" }
    local gate = support.occupy(pool)
    pools.submit_many(pool, 5, pools.noop, large)
    pools.has(pool, { queued = 5 })
    gate:close()
  end)

  it("lets a blocked submitter on as the bytes drain", function()
    local pool <close> = luapool.single { queue_bytes = 50000 }
    pools.submit_many(pool, 200, string.len, large)
    pool:close()
    pools.has(pool, { done = 200 })
  end)

  it("makes discard_oldest evict as many tasks as it takes", function()
    local pool <close> = luapool.single { queue_bytes = 100000, on_full = "discard_oldest" }
    local gate = support.occupy(pool)
    local futures = pools.submit_many(pool, 2, pools.noop, large)
    futures[3] = pool:submit(pools.noop, large .. large)
    assert.same({ "rejected", "rejected", "queued" }, pools.statuses(futures))
    gate:close()
  end)

  it("lets a blocked submitter on when a large task starts, not when it ends", function()
    local pool <close> = luapool.single { queue_bytes = 70000, max_tasks = 1 }
    local submitter <close> = luapool.single()
    for _ = 1, 5 do
      local gate, submitted = support.occupy(pool), luapool.channel()
      local waiting = pool:submit(function() return submitted:receive(support.PATIENCE) end, large)
      pool:execute(pools.noop)
      submitter:execute(function() submitted:send(pool:submit(pools.noop, large)) end)
      pools.stays(submitter, { active = 1 })
      gate:close()
      select(2, assert(waiting:get())):get()
    end
  end)
end)

describe("priorities", function()
  it("run higher first and ties in submission order, with cancelled tasks left out", function()
    math.randomseed(3)
    local pool <close> = luapool.single()
    local gate, order, priorities, futures, expected = support.occupy(pool), luapool.channel(), {}, {}, {}
    for i = 1, 900 do
      priorities[i] = math.random(2) == 1 and 0 or math.random(-3, 3)
      futures[i] = pool:submit({ priority = priorities[i] }, pools.send, order, i)
      if math.random(3) == 1 then futures[math.random(i)]:cancel() end
    end
    for i, future in ipairs(futures) do
      if future:status() == "queued" then expected[#expected + 1] = i end
    end
    table.sort(expected, function(a, b)
      return priorities[a] > priorities[b] or priorities[a] == priorities[b] and a < b
    end)
    gate:close()
    pool:close()
    assert.same(expected, pools.drain(order))
  end)

  it("default to 0", function()
    local pool <close> = luapool.single()
    local gate, order = support.occupy(pool), luapool.channel()
    pool:submit({ priority = -1 }, pools.send, order, "low")
    pool:submit(pools.send, order, "plain")
    pool:submit({ priority = 1 }, pools.send, order, "high")
    gate:close()
    pool:close()
    assert.same({ "high", "plain", "low" }, pools.drain(order))
  end)

  it("give no place in a full queue", function()
    local pool <close> = jdk(1, 1, 1)
    local gate = support.occupy(pool)
    pool:submit(pools.noop)
    assert.is_true(is_refused(pool, { priority = 100 }, pools.noop))
    gate:close()
  end)
end)
