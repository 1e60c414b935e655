local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

local MODES = { "rollback", "fresh", "none" }

describe("a task_local", function()
  for _, mode in ipairs(MODES) do
    it("starts empty in every task: " .. mode, function()
      local user = luapool.task_local()
      assert.same({ { [2] = "ana" }, { [2] = "ana" } }, reset.observe(mode, { function()
        local before = user:get()
        user:set("ana")
        return { before, user:get() }
      end }))
    end)

    it("gives each task its own copy of the default: " .. mode, function()
      local list = luapool.task_local { default = { "default" } }
      assert.same({ 2, 2 }, reset.observe(mode, { function()
        table.insert(list:get(), "mine")
        return #list:get()
      end }))
    end)

    it("is empty in the first task although `init` set it: " .. mode, function()
      local _ <close> = reset.modules { context = "return { user = require('luapool').task_local() }" }
      local run <close> = reset.worker { reset = mode, init = function() require("context").user:set("init") end }
      assert.is_nil(run(function() return require("context").user:get() end))
    end)
  end

  it("holds nil and false until removed", function()
    local run <close> = reset.worker()
    local level = luapool.task_local { default = 3 }
    assert.same({ 3, false, nil, 3 }, run(function()
      local seen = { level:get() }
      level:set(false)
      seen[2] = level:get()
      level:set(nil)
      seen[3] = level:get()
      level:remove()
      seen[4] = level:get()
      return seen
    end))
  end)

  it("keeps its value through a collection, and is shared by a task's coroutines", function()
    local run <close> = reset.worker()
    local user = luapool.task_local()
    assert.equal("ana", run(function(same)
      user:set { name = "ana" }
      collectgarbage()
      return coroutine.wrap(function() return same:get().name end)()
    end, user))
  end)

  it("keeps the submitter's value and the task's apart", function()
    local run <close> = reset.worker()
    local user = luapool.task_local()
    user:set("script")
    assert.is_nil(run(function() return user:get(), user:set("task") end))
    assert.equal("script", user:get())
  end)

  it("is seen by the `before` and `after` hooks of its task", function()
    local user, seen = luapool.task_local(), luapool.channel()
    local run <close> = reset.worker {
      before = function() user:set("before") end,
      after = function() seen:send(user:get()) end,
    }
    run(function() user:set(user:get() .. " task") end)
    assert.same({ true, "before task" }, { seen:receive(support.PATIENCE) })
  end)

  it("refuses an unknown option, and a default that cannot travel", function()
    support.raises(function() luapool.task_local { inherits = true } end, "inherits", "inherit")
    support.raises(function() luapool.task_local { default = coroutine.create(print) } end, "default", "thread")
  end)

  describe("with `inherit`", function()
    local trace
    before_each(function() trace = luapool.task_local { inherit = true, default = "none" } end)
    after_each(function() trace:remove() end)

    it("starts with a copy of the value at submit", function()
      local run <close> = reset.worker()
      local gate = support.occupy(run.pool)
      trace:set { id = 1 }
      local future = run.pool:submit(function() return trace:get().id end)
      trace:get().id = 2
      gate:close()
      assert.equal(1, future:get(support.PATIENCE))
      trace:remove()
      assert.equal("none", run(function() return trace:get() end))
    end)

    it("passes through a task that never mentions it", function()
      local pool <close> = luapool.single()
      local _ <close> = reset.modules {
        tracing = "return { id = require('luapool').task_local { inherit = true } }",
      }
      local id = require("tracing").id
      id:set(7)
      local seen = pool:submit(function()
        return pool:submit(function() return require("tracing").id:get() end):get()
      end):get(support.PATIENCE)
      id:remove()
      assert.equal(7, seen)
    end)

    it("starts each item of a map with the submitter's value", function()
      local pool <close> = luapool.single()
      trace:set { "script" }
      assert.same({ 2, 2, 2 }, pool:map(function(item)
        table.insert(trace:get(), item)
        return #trace:get()
      end, { 1, 2, 3 }, { chunk = 3 }))
    end)
  end)
end)

describe("a worker_local", function()
  local function counting(counter)
    return function()
      local value = counter:get()
      value.nested.count = value.nested.count + 1
      return value.nested.count
    end
  end
  local function new_counter() return { nested = { count = 0 } } end

  for mode, expected in pairs { rollback = { 1, 2 }, none = { 1, 2 }, fresh = { 1, 1 } } do
    it("lives as long as the state: " .. mode, function()
      assert.same(expected, reset.observe(mode, { counting(luapool.worker_local(new_counter)) }))
    end)

    it("is closed, once for each value, when the state ends: " .. mode, function()
      local closed = luapool.channel()
      local counter = luapool.worker_local(new_counter, function(value) closed:send(value.nested.count) end)
      reset.observe(mode, { counting(counter) })
      assert.equal(mode == "fresh" and 2 or 1, #closed)
      assert.same({ true, expected[2] }, { closed:receive(0) })
    end)

    it("has a factory that may use the submitter's global helpers: " .. mode, function()
      _G.Helper = function() return 5 end
      finally(function() _G.Helper = nil end)
      local value = luapool.worker_local(load("return Helper()"))
      assert.same({ 5, 5 }, reset.observe(mode, { function() return value:get() end }))
    end)
  end

  it("is built on first use, once in each worker", function()
    local built, gate = luapool.channel(), luapool.channel()
    local owner = luapool.worker_local(function() return built:send(true) and luapool.worker_id() end)
    local pool <close> = luapool.fixed(2)
    pool:submit(function() return owner end):get(support.PATIENCE)
    assert.equal(0, #built)
    local function task()
      local is_own = owner:get() == luapool.worker_id()
      gate:receive()
      return is_own
    end
    local futures = { pool:submit(task), pool:submit(task), pool:submit(task), pool:submit(task) }
    for _ = 1, 2 do assert(built:receive(support.PATIENCE)) end
    gate:close()
    for _, future in ipairs(futures) do assert.is_true(future:get(support.PATIENCE)) end
    assert.equal(0, #built)
  end)

  it("keeps a closure's upvalues, and tables that tasks add", function()
    local list = luapool.worker_local(function()
      local items, count = {}, 0
      return function(item)
        count = count + 1
        items[count] = item
        return items
      end
    end)
    assert.same({ { { 1 } }, { { 1 }, { 1 } } }, reset.observe("rollback", { function() return list:get() { 1 } end }))
  end)

  it("does not shield a module or a library that it refers to", function()
    local _ <close> = reset.modules { config = "return { level = 0 }" }
    local holder = luapool.worker_local(function() return { config = require "config", math = math } end)
    assert.same({ 4, 4 }, reset.observe("rollback", { function()
      local value = holder:get()
      value.config.level, value.math.pi = value.config.level + 1, value.math.pi + 1
      return value.config.level + value.math.pi // 1 - 1
    end }))
  end)

  it("does not shield the module that is loading", function()
    local _ <close> = reset.modules { owner = [[
      local owner = { count = 0 }
      require("luapool").worker_local(function() return setmetatable({}, { __index = owner }) end):get()
      return owner
    ]] }
    assert.same({ 1, 1 }, reset.observe("rollback", { function()
      local owner = require "owner"
      owner.count = owner.count + 1
      return owner.count
    end }))
  end)

  it("does not shield what `init` has made so far", function()
    local holder = luapool.worker_local(function() return { nested = _G.App } end)
    local run <close> = reset.worker { init = function()
      _G.App = { count = 0 }
      holder:get()
    end }
    assert.same({ 1, 1 }, { run(counting(holder)), run(counting(holder)) })
  end)

  it("is built on the baseline, and its effects are replayed for the tasks that get it", function()
    local value = luapool.worker_local(function()
      _G.driver = "loaded"
      return { user = _G.user }
    end)
    assert.same({ { "ana", "loaded" }, {}, { "ana", "loaded" }, {} }, reset.observe("rollback", {
      function()
        _G.user = "ana"
        return { value:get() and _G.user, _G.driver, value:get().user }
      end,
      function() return { _G.driver } end,
    }))
  end)

  it("may be built from another", function()
    local inner = luapool.worker_local(new_counter)
    local outer = luapool.worker_local(function() return { nested = inner:get().nested } end)
    assert.same({ 1, 2, 3, 4 }, reset.observe("rollback", { counting(outer), counting(inner) }))
  end)

  it("is built only once when its value is nil", function()
    local built = luapool.channel()
    local value = luapool.worker_local(function() built:send(true) end)
    assert.same({}, reset.observe("rollback", { function() return value:get() end }))
    assert.equal(1, #built)
  end)

  it("is tried again after its factory has failed", function()
    local answers = luapool.channel()
    local value = luapool.worker_local(function() return assert(answers:receive(0)) end)
    local run <close> = reset.worker()
    support.raises(function() run(function() return value:get() end) end, "timeout")
    answers:send(true)
    assert.is_true(run(function() return value:get() end))
  end)

  it("is closed and built again after `max_tasks`", function()
    local closed = luapool.channel()
    local task = counting(luapool.worker_local(new_counter, function() closed:send(true) end))
    local run <close> = reset.worker { max_tasks = 2 }
    assert.same({ 1, 2, 1, 1 }, { run(task), run(task), run(task), #closed })
  end)

  it("is closed while its files, and the modules that its factory required, still work", function()
    local _ <close> = reset.modules { driver = "function Kind(f) return io.type(f) end return {}" }
    local closed = luapool.channel()
    local file = luapool.worker_local(function() return require "driver" and io.tmpfile() end,
      function(value) closed:send(_G.Kind(value)) end)
    reset.observe("rollback", { function() file:get() end })
    assert.same({ true, "file" }, { closed:receive(0) })
  end)

  it("works in the script as well", function()
    local task = counting(luapool.worker_local(new_counter))
    assert.same({ 1, 2 }, { task(), task() })
    assert.same({ 1, 2 }, reset.observe("rollback", { task }))
  end)

  it("reports a `close` that fails", function()
    local result = support.script [[
      local luapool = require "luapool"
      local value = luapool.worker_local(os.time, function() error("cannot close") end)
      local pool <close> = luapool.single()
      pool:submit(function() value:get() end):get()
    ]]
    assert.equal(0, result.status)
    assert.matches("cannot close", result.stderr)
  end)

  describe("declared in a module", function()
    local modules
    before_each(function()
      local source = [[
        local counter, calls = require("luapool").worker_local(function() return { count = 0 } end), 0
        %s
        return { counter = counter, next = function()
          calls, counter:get().count = calls + 1, counter:get().count + 1
          return { counter:get().count, calls }
        end }]]
      modules = reset.modules { lazy = source:format(""), eager = source:format("local value = counter:get()") }
    end)
    after_each(function() modules:remove() end)

    for _, name in ipairs { "lazy", "eager" } do
      local function task() return require(name).next() end

      it("survives while the module is rolled back: " .. name, function()
        assert.same({ { 1, 1 }, { 2, 1 } }, reset.observe("rollback", { task }))
      end)

      it("survives when `init` has used it: " .. name, function()
        local run <close> = reset.worker { init = task }
        assert.same({ { 2, 2 }, { 3, 2 } }, { run(task), run(task) })
      end)
    end

    it("is the worker's own when a task captures it", function()
      local counter = require("lazy").counter
      assert.same({ 1, 1, 2, 2 }, reset.observe("rollback", {
        function() return require("lazy").next()[1] end,
        function() return counter:get().count end,
      }))
    end)
  end)
end)
