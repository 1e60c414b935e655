local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

describe("a task's error", function()
  local pool
  setup(function() pool = luapool.single() end)
  teardown(function() pool:close() end)

  it("is a table with the kind, message, value, task and the worker's traceback", function()
    local function innermost() error("broken") end
    local future = pool:submit({ name = "parse" }, function() innermost() end)
    local err = support.raises(function() future:get() end)
    assert.same({ "failed", "parse", err.value }, { err.kind, err.task, err.message })
    assert.matches("errors_spec.lua:%d+: broken$", err.message)
    assert.matches("innermost", err.traceback)
    assert.same({ false, err }, { future:try() })
  end)

  it("reads well through tostring and concatenation", function()
    local named <close> = luapool.single { name = "work" }
    local err = pools.failure(named:submit({ name = "parse" }, error, "broken", 0))
    assert.equal("work: task 'parse' failed: broken\n" .. err.traceback, tostring(err))
    assert.equal("<" .. tostring(err) .. ">", "<" .. err .. ">")
  end)

  it("names a task by where its function is defined", function()
    local function task() error("broken") end
    local line = debug.getinfo(task).linedefined
    assert.matches("errors_spec%.lua:" .. line .. "$", pools.failure(pool:submit(task)).task)
  end)

  it("keeps a value of any type", function()
    for _, value in ipairs { false, 42, 0.5, "a\0b", { code = 7, causes = { "disk" } } } do
      assert.same(value, pools.failure(pool:submit(error, value, 0)).value)
    end
    local err = pools.failure(pool:submit(error))
    assert.same({ "failed", "nil" }, { err.kind, err.message, err.value })
  end)

  it("takes a table's message from __tostring, its message field, or its fields", function()
    local function message_of(value) return pools.failure(pool:submit(error, value)).message end
    assert.equal("printed", message_of(setmetatable({}, { __tostring = function() return "printed" end })))
    assert.equal("written", message_of { message = "written" })
    assert.equal("{ code = 7 }", message_of { code = 7 })
    assert.matches("__tostring failed", message_of(setmetatable({}, { __tostring = error })))
  end)

  it("says so when the raised value, or a result, cannot travel", function()
    local raised = pools.failure(pool:submit(function() error { message = "lost", coroutine.create(print) } end))
    assert.matches("^lost .*the error value", raised.message)
    local returned = pools.failure(pool:submit(function() return 1, coroutine.create(print) end))
    assert.equal("failed", returned.kind)
    assert.matches("result 2", returned.message)
  end)

  it("is the value of the outer error when it passes through a waiting task", function()
    local err = pools.failure(pool:submit({ name = "outer" }, function()
      return pool:submit({ name = "inner" }, error, "broken", 0):get()
    end))
    assert.same({ "outer", "broken", "inner", "broken" }, { err.task, err.message, err.value.task, err.value.value })
    assert.matches("raised first in task 'inner'", tostring(err))
  end)

  it("names the limit that a task passed", function()
    local slow = pools.failure(pool:submit({ time_limit = 0.001 }, pools.forever))
    assert.same({ "expired", "time_limit" }, { slow.kind, slow.limit })
    local gate = support.occupy(pool)
    local late = pools.failure(pool:submit({ start_within = 0.001 }, pools.noop))
    gate:close()
    assert.same({ "expired", "start_within" }, { late.kind, late.limit })
  end)

  it("comes from the pool's time_limit unless the task has its own", function()
    local limited <close> = luapool.single { time_limit = 0.005 }
    assert.equal("time_limit", pools.failure(limited:submit(pools.forever)).limit)
    assert.is_true(limited:submit({ time_limit = math.huge }, luapool.sleep, 0.03):try())
  end)

  it("names the memory_limit, and the pool carries on", function()
    local limited <close> = luapool.single { memory_limit = 1 << 20 }
    local err = pools.failure(limited:submit(string.rep, "x", 2 << 20))
    assert.same({ "failed", "memory_limit" }, { err.kind, err.limit })
    assert.equal("xx", limited:submit(string.rep, "x", 2):get())
  end)

  it("never costs a worker or its state", function()
    local builds = luapool.channel()
    local failing <close> = luapool.single { init = function() builds:send(true) end }
    for _, task in ipairs { error, coroutine.yield, function() return nil .. "" end } do
      assert.equal("failed", pools.failure(failing:submit(task)).kind)
    end
    assert.same({ 1, 1 }, { failing:submit(luapool.worker_id):get(), #builds })
  end)
end)

describe("stderr", function()
  it("has the failure of an executed task, and the worker lives on", function()
    local stderr = pools.script [[
      local pool <close> = luapool.single { name = "mail" }
      pool:execute({ name = "send" }, error, "no route", 0)
      assert(pool:submit(luapool.worker_id):get() == 1)
      pools.has(pool, { failed = 1, done = 1, workers = 1 })
    ]]
    assert.matches("^luapool: mail: task 'send' failed: no route\nstack traceback:", stderr)
  end)

  it("has a failure that nobody read, once, when its future is collected", function()
    local stderr = pools.script [[
      local pool = luapool.single()
      local future = pool:submit({ name = "ignored" }, error, "no route", 0)
      future:wait()
      pool:close()
      io.stderr:write("[held]")
      future = nil
      collectgarbage()
      io.stderr:write("[collected]")
    ]]
    assert.matches("^%[held%].*'ignored' failed, and nobody read its future: no route.*%[collected%]$", stderr)
    assert.equal(1, pools.count(stderr, "no route"))
  end)

  it("has nothing of failures that were read, or of cancelled and rejected futures", function()
    assert.equal("", (pools.script [[
      local pool = luapool.single { on_full = "discard" }
      local futures = pools.submit_many(pool, 3, error, "seen")
      luapool.wait_all(futures)
      pcall(futures[1].get, futures[1])
      futures[2]:try()
      futures[3]:status()
      pool:submit(pools.forever):cancel()
      pool:close()
      pool:submit(pools.noop)
    ]]))
  end)

  it("has the whole error when get ends the script", function()
    local result = support.script [[require("luapool").single():submit({ name = "last" }, error, "broken", 0):get()]]
    assert.equal(1, result.status)
    assert.equal(1, pools.count(result.stderr, "task 'last' failed: broken"))
  end)
end)
