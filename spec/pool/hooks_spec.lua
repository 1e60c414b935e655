local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

describe("init", function()
  it("runs once in each worker, and what it leaves is there for every task", function()
    local ran = luapool.channel()
    local pool <close> = luapool.fixed(2, {
      init = function()
        _G.GREETING = "hello"
        ran:send(true)
      end,
    })
    pools.warm(pool, 2)
    for _ = 1, 20 do
      assert.equal("hello", pool:submit(function() return _G.GREETING end):get())
    end
    assert.equal(2, #ran)
  end)

  it("fails the waiting tasks with its error, without running again for each or in a loop", function()
    local attempts, gate = luapool.channel(), luapool.channel()
    local pool <close> = luapool.single {
      init = function()
        attempts:send(true)
        gate:receive()
        error { message = "no database" }
      end,
    }
    local futures = pools.submit_many(pool, 20, pools.noop)
    gate:close()
    for _, future in ipairs(futures) do
      local err = support.raises(function() future:get() end, "init", "no database")
      assert.same({ "failed", { message = "no database" } }, { err.kind, err.value })
    end
    pools.stays(pool, { failed = 20, queued = 0 })
    assert.equal(1, #attempts)
  end)

  it("is tried again for a later task", function()
    local ready = luapool.channel()
    local pool <close> = luapool.single { init = function() assert(#ready > 0, "not yet") end }
    support.raises(function() pool:submit(pools.noop):get() end, "not yet")
    ready:send(true)
    assert.equal(1, pool:submit(pools.echo, 1):get())
  end)

  it("is reported when it fails with no task to tell", function()
    local stderr = pools.script [[
      local pool <close> = luapool.single { name = "early", init = function() error("no database") end }
      pool:prestart()
    ]]
    assert.matches("^luapool: early: .*no database", stderr)
  end)

  it("is interrupted by shutdown_now", function()
    local started = luapool.channel()
    local pool = luapool.single {
      init = function()
        started:send(true)
        pools.forever()
      end,
    }
    local future = pool:submit(pools.noop)
    started:receive()
    pool:shutdown_now()
    assert.is_true(future:stopped(support.PATIENCE))
    assert.is_true(pool:await_termination(support.PATIENCE))
  end)
end)

describe("before and after", function()
  local function logging(log)
    return luapool.single {
      name = "hooked",
      before = function(info) log:send { "before", info } end,
      after = function(info, err) log:send { "after", info, err and err.kind, err and err.value } end,
    }
  end

  it("run around each task, and have ended when its future settles", function()
    local log = luapool.channel()
    local pool <close> = logging(log)
    for _, name in ipairs { "first", "second" } do
      pool:submit({ name = name }, pools.send, log, "task"):get()
      local info = { name = name, pool = "hooked", worker = 1 }
      assert.same({ { "before", info }, "task", { "after", info } }, pools.drain(log))
    end
  end)

  it("give after the task's error", function()
    local log = luapool.channel()
    local pool <close> = logging(log)
    pools.failure(pool:submit(error, { code = 7 }))
    assert.same({ "failed", { code = 7 } }, { table.unpack(pools.drain(log)[2], 3) })
  end)

  it("run after for a task that was interrupted, and neither for one that never started", function()
    local log = luapool.channel()
    local pool <close> = logging(log)
    local _, running = support.occupy(pool)
    pool:submit(pools.noop):cancel()
    running:cancel()
    running:stopped()
    local entries = pools.drain(log)
    assert.same({ 2, "cancelled" }, { #entries, entries[2][3] })
  end)

  it("share the task's state, and are rolled back with it", function()
    local log = luapool.channel()
    local pool <close> = luapool.single {
      before = function() _G.STEPS = (_G.STEPS or "") .. "before " end,
      after = function() log:send(_G.STEPS) end,
    }
    luapool.wait_all(pools.submit_many(pool, 2, function() _G.STEPS = _G.STEPS .. "task" end))
    assert.same({ "before task", "before task" }, pools.drain(log))
  end)

  it("fail the future, and skip the task and after, when before raises", function()
    local log = luapool.channel()
    local pool <close> = luapool.single {
      before = function(info) assert(info.name ~= "banned", "not allowed") end,
      after = function(info) log:send(info.name) end,
    }
    local banned = pool:submit({ name = "banned" }, pools.send, log, "task")
    assert.equal("failed", support.raises(function() banned:get(support.PATIENCE) end, "not allowed").kind)
    pool:submit({ name = "next" }, pools.noop):get()
    assert.same({ "next" }, pools.drain(log))
    pools.has(pool, { failed = 1, done = 1, workers = 1 })
  end)

  it("report a failing after once for each task, and keep the result and the worker", function()
    local stderr = pools.script [[
      local pool <close> = luapool.single { after = function() error("no log file") end }
      assert(pool:submit({ name = "one" }, pools.echo, 1):get() == 1)
      assert(pools.failure(pool:submit({ name = "two" }, error, "its own", 0)).value == "its own")
      pools.has(pool, { done = 1, failed = 1, workers = 1 })
    ]]
    assert.equal(1, pools.count(stderr, "the `after` hook failed for task 'one'"))
    assert.equal(2, pools.count(stderr, "no log file"))
  end)
end)

describe("terminated", function()
  it("runs once, after every after hook and before the pool says that it has terminated", function()
    local log = luapool.channel()
    local pool = luapool.fixed(3, {
      after = function() log:send("after") end,
      terminated = function() log:send("terminated") end,
    })
    pools.submit_many(pool, 30, pools.noop)
    pool:close()
    pool:shutdown_now()
    local entries = pools.drain(log)
    assert.same({ 31, "terminated" }, { #entries, entries[31] })
  end)

  it("runs on a copy of its values, in a state that init never saw", function()
    local log, value = luapool.channel(), { "at creation" }
    local pool = luapool.single {
      init = function() _G.FROM_INIT = true end,
      terminated = function() log:send { value[1], rawget(_G, "FROM_INIT") } end,
    }
    value[1] = "later"
    pool:close()
    assert.same({ { "at creation" } }, pools.drain(log))
  end)

  it("is reported when it raises, and the pool terminates", function()
    local stderr = pools.script [[
      local pool = luapool.single { terminated = function() error("no farewell") end }
      pool:submit(pools.noop)
      pool:close()
      assert(pool:state() == "terminated")
    ]]
    assert.matches("the `terminated` hook failed: .*no farewell", stderr)
  end)
end)

describe("max_tasks", function()
  it("rebuilds the worker's state, init included, after that many tasks", function()
    local pool <close> = luapool.single { max_tasks = 3, reset = "none", init = function() _G.RUNS = 0 end }
    local runs = {}
    for i = 1, 7 do
      runs[i] = pool:submit(function()
        _G.RUNS = _G.RUNS + 1
        return _G.RUNS
      end):get()
    end
    assert.same({ 1, 2, 3, 1, 2, 3, 1 }, runs)
    pools.has(pool, { workers = 1, largest = 1 })
  end)

  it("counts failed tasks, and loses none that are queued", function()
    local builds = luapool.channel()
    local pool <close> = luapool.single { max_tasks = 2, init = function() builds:send(true) end }
    for _, future in ipairs(pools.submit_many(pool, 9, error, "each", 0)) do
      assert.equal("each", pools.failure(future).value)
    end
    assert.equal(5, #builds)
  end)
end)
