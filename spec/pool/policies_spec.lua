local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

-- A pool with one busy worker and a full queue of one. Gives it, the worker's gate and the queued future.
local function saturated(on_full, options)
  options = options or {}
  options.name, options.queue, options.on_full = "full", 1, on_full
  local pool = luapool.single(options)
  local gate = support.occupy(pool)
  return pool, gate, pool:submit(pools.echo, "queued")
end

-- Submits from another thread, and returns once that has begun. The future gives the task's result.
local function submit_elsewhere(pool, ...)
  local submitting = luapool.channel()
  local future = luapool.single():submit(function(...)
    submitting:send(true)
    return pool:submit(...):get()
  end, ...)
  submitting:receive()
  return future
end

describe("on_full = block", function()
  it("is the default, and holds the submitter until there is room", function()
    local pool <close>, gate = saturated(nil)
    local blocked = submit_elsewhere(pool, pools.echo, "late")
    pools.stays(pool, { submitted = 2, queued = 1 })
    assert.equal("running", blocked:status())
    gate:close()
    assert.equal("late", blocked:get())
  end)

  for name, make_room in pairs {
    ["a queued task is cancelled"] = function(_, queued) queued:cancel() end,
    ["the queue is made longer"] = function(pool) pool:configure { queue = 2 } end,
  } do
    it("lets the submitter on when " .. name, function()
      local pool <close>, gate, queued = saturated("block")
      local blocked = submit_elsewhere(pool, pools.echo, "late")
      make_room(pool, queued)
      pools.reaches(pool, { submitted = 3, rejected = 0 })
      gate:close()
      assert.equal("late", blocked:get())
    end)
  end

  for name, refuse in pairs {
    ["shutdown"] = function(pool) pool:shutdown() end,
    ["shutdown_now"] = function(pool) pool:shutdown_now() end,
    ["a change to abort"] = function(pool) pool:configure { on_full = "abort" } end,
  } do
    it("wakes the submitter with a rejection at " .. name, function()
      local pool <close>, gate = saturated("block")
      local blocked = submit_elsewhere(pool, pools.noop)
      pools.stays(pool, { submitted = 2 })
      refuse(pool)
      assert.equal("rejected", pools.failure(blocked).value.kind)
      gate:close()
    end)
  end

  it("gives up when the submitting task is cancelled, and submits nothing", function()
    local pool <close>, gate = saturated("block")
    local blocked = submit_elsewhere(pool, pools.noop)
    blocked:cancel()
    assert.is_true(blocked:stopped(support.PATIENCE))
    pools.has(pool, { submitted = 2, queued = 1 })
    gate:close()
  end)

  it("does not deadlock a task that submits to its own full pool", function()
    local pool <close> = luapool.single { queue = 1 }
    local outer = pool:submit(function()
      local sum = 0
      for _, future in ipairs(pools.submit_many(pool, 10, pools.echo, 3)) do
        sum = sum + future:get()
      end
      return sum
    end)
    assert.equal(30, outer:get(support.PATIENCE))
  end)
end)

describe("on_full = abort", function()
  it("raises a rejection that names the pool and the task, and takes the same task later", function()
    local pool <close>, gate, queued = saturated("abort")
    local function offer() return pool:submit({ name = "extra" }, pools.echo, 1) end
    local err = support.raises(offer, "full: the queue is full", "extra")
    assert.same({ "rejected", "extra" }, { err.kind, err.task })
    pools.has(pool, { workers = 1, queued = 1, rejected = 1 })
    gate:close()
    assert.equal("queued", queued:get())
    assert.equal(1, offer():get())
  end)

  it("raises from execute too", function()
    local pool <close>, gate = saturated("abort")
    assert.equal("rejected", support.raises(function() pool:execute(pools.noop) end).kind)
    gate:close()
  end)
end)

describe("on_full = caller_runs", function()
  it("runs the task on the submitter's thread, as worker 0, before submit returns", function()
    local pool <close>, gate, queued = saturated("caller_runs")
    local future = pool:submit(function() return luapool.worker_id(), support.thread_id() end)
    assert.same({ "done", "queued" }, pools.statuses { future, queued })
    assert.same({ 0, support.thread_id() }, { future:get() })
    assert.is_nil(luapool.worker_id())
    gate:close()
  end)

  it("copies and resets as a worker does", function()
    local pool <close>, gate = saturated("caller_runs", { init = function() _G.COUNT = 10 end })
    local list = {}
    local function task()
      _G.COUNT, list[#list + 1] = _G.COUNT + 1, true
      return _G.COUNT, #list
    end
    assert.same({ 11, 1 }, { pool:submit(task):get() })
    assert.same({ 11, 1 }, { pool:submit(task):get() })
    assert.same({}, list)
    assert.is_nil(_G.COUNT)
    gate:close()
  end)

  it("keeps the task's error in its future", function()
    local pool <close>, gate = saturated("caller_runs")
    assert.equal("mine", pools.failure(pool:submit(error, "mine", 0)).value)
    gate:close()
  end)

  it("runs the hooks, and counts the task", function()
    local log = luapool.channel()
    local pool <close>, gate = saturated("caller_runs", {
      before = function(info) log:send("before " .. info.worker) end,
      after = function(info) log:send("after " .. info.worker) end,
    })
    pool:submit(pools.noop)
    assert.same({ "before 1", "before 0", "after 0" }, pools.drain(log))
    pools.has(pool, { submitted = 3, done = 1, rejected = 0, workers = 1 })
    gate:close()
  end)

  it("holds the task to its time_limit", function()
    local pool <close>, gate = saturated("caller_runs")
    assert.equal("expired", pool:submit({ time_limit = 0.01 }, pools.forever):status())
    gate:close()
  end)
end)

describe("on_full = discard", function()
  it("gives the new task a rejected future, and leaves the queue alone", function()
    local pool <close>, gate, queued = saturated("discard")
    local dropped = pool:submit(pools.noop)
    assert.same({ "rejected", "queued" }, pools.statuses { dropped, queued })
    assert.is_false(dropped:cancel())
    assert.is_true(dropped:stopped(0))
    assert.equal("rejected", support.raises(function() dropped:get() end, "the queue is full").kind)
    gate:close()
  end)

  it("reports the first dropped execute, and sums up the rest", function()
    local stderr = pools.script [[
      local pool <close> = luapool.single { name = "busy", queue = 0, on_full = "discard" }
      local gate = support.occupy(pool)
      for _ = 1, 100 do pool:execute({ name = "ping" }, pools.noop) end
      gate:close()
    ]]
    assert.equal(1, pools.count(stderr, "busy: task 'ping' was rejected and dropped"))
    local more = 0
    for count in stderr:gmatch("(%d+) more tasks") do
      more = more + tonumber(count)
    end
    assert.equal(99, more)
  end)
end)

describe("on_full = discard_oldest", function()
  it("rejects the future of the oldest queued task, and queues the new one", function()
    local pool <close>, gate, oldest = saturated("discard_oldest")
    local newest = pool:submit(pools.echo, "new")
    assert.is_false(oldest:cancel())
    assert.equal("rejected", support.raises(function() oldest:get(0) end, "a newer task took its place").kind)
    gate:close()
    assert.equal("new", newest:get())
  end)

  it("drops the new task when a hand-off queue has nothing to evict", function()
    local pool <close> = luapool.single { queue = 0, on_full = "discard_oldest" }
    local gate, running = support.occupy(pool)
    assert.same({ "rejected", "running" }, pools.statuses { pool:submit(pools.noop), running })
    gate:close()
  end)

  it("evicts the oldest of the lowest priority", function()
    local pool <close> = luapool.single { queue = 4, on_full = "discard_oldest" }
    local gate, futures = support.occupy(pool), {}
    for i, priority in ipairs { 5, 0, -1, -1, 0 } do
      futures[i] = pool:submit({ priority = priority }, pools.noop)
    end
    assert.same({ "queued", "queued", "rejected", "queued", "queued" }, pools.statuses(futures))
    gate:close()
  end)
end)

describe("on_full as a function", function()
  it("gets the pool, the task and its arguments themselves, and submit returns its results", function()
    local seen
    local pool <close>, gate = saturated(function(...)
      seen = table.pack(...)
      return "first", nil, 3
    end)
    local argument = {}
    local results = table.pack(pool:submit({ name = "extra" }, pools.echo, argument, nil))
    assert.same({ "first", nil, 3, n = 3 }, results)
    assert.is_true(seen.n == 4 and seen[1] == pool and seen[2] == pools.echo and seen[3] == argument)
    assert.equal(0, select("#", pool:execute(pools.noop)))
    pools.has(pool, { rejected = 2, queued = 1 })
    gate:close()
  end)

  it("can pass the task to another pool", function()
    local overflow <close> = luapool.single()
    local pool <close>, gate = saturated(function(_, ...) return overflow:submit(...) end)
    assert.equal(7, pool:submit(pools.echo, 7):get())
    gate:close()
  end)

  it("raises through submit", function()
    local pool <close>, gate = saturated(function() error("try later", 0) end)
    assert.equal("try later", support.raises(function() pool:submit(pools.noop) end))
    gate:close()
  end)

  it("acts as abort in another state, and cannot be set from there", function()
    local pool <close>, gate = saturated(function() return "handled" end)
    assert.equal("rejected", pools.failure(submit_elsewhere(pool, pools.noop)).value.kind)
    local change = luapool.single():submit(function() pool:configure { on_full = pools.noop } end)
    support.raises(function() change:get() end, "on_full", "the state that made the pool")
    assert.equal("handled", pool:submit(pools.noop))
    gate:close()
  end)

  it("can be replaced at any time, also from another state", function()
    local pool <close>, gate = saturated("discard")
    pool:configure { on_full = function() return "handled" end }
    pool:configure { keep_alive = 5 }
    assert.equal("handled", pool:submit(pools.noop))
    luapool.single():submit(function() pool:configure { on_full = "abort" } end):get()
    support.raises(function() pool:submit(pools.noop) end, "the queue is full")
    gate:close()
  end)
end)

describe("a submit after shutdown", function()
  for _, policy in ipairs { "block", "abort" } do
    it("raises a rejection under " .. policy, function()
      local pool <close> = luapool.single { on_full = policy }
      pool:shutdown()
      assert.equal("rejected", support.raises(function() pool:submit(pools.noop) end, "shut down").kind)
    end)
  end

  for _, policy in ipairs { "caller_runs", "discard", "discard_oldest" } do
    it("gets a rejected future and leaves the queue alone under " .. policy, function()
      local pool <close>, gate, queued = saturated(policy)
      pool:shutdown()
      local late = pool:submit(pools.noop)
      assert.equal("rejected", support.raises(function() late:get(0) end, "shut down").kind)
      gate:close()
      assert.equal("queued", queued:get())
    end)
  end

  it("goes to an on_full function", function()
    local pool <close> = luapool.single { on_full = function(refusing) return refusing:state() end }
    pool:close()
    assert.equal("terminated", pool:submit(pools.noop))
  end)
end)
