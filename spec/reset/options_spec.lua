-- luacheck: ignore 122 142 143
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

local function count_in_global()
  _G.count = (_G.count or 0) + 1
  return _G.count
end

describe("the `reset` option", function()
  for mode, expected in pairs { rollback = { 11, 11, 1 }, fresh = { 11, 11, 2 }, none = { 11, 12, 1 } } do
    it("decides what is left of a task, and how often `init` runs: " .. mode, function()
      local run <close>, builds = reset.counting_worker { reset = mode, init = function() _G.count = 10 end }
      assert.same(expected, { run(count_in_global), run(count_in_global), #builds })
    end)

    it("applies to each item of a map: " .. mode, function()
      local pool <close> = luapool.single { reset = mode, init = function() _G.count = 10 end }
      assert.same({ expected[1], expected[2] }, pool:map(count_in_global, { 1, 2 }, { chunk = 2 }))
    end)

    it("never keeps a task's changes to what it captured: " .. mode, function()
      local count, list = 0, {}
      assert.same({ 2, 2 }, reset.observe(mode, { function()
        count, list[#list + 1] = count + 1, true
        return count + #list
      end }))
    end)

    it("gives each task a random stream of its own: " .. mode, function()
      local pool <close> = luapool.new { max = 2, reset = mode, init = function() math.randomseed(1) end }
      local tasks = {}
      for i = 1, 20 do
        tasks[i] = function()
          if i % 4 == 0 then math.randomseed() end
          return math.random(0), math.randomseed(42)
        end
      end
      local drawn, distinct = pool:map(function(task) return task() end, tasks, { chunk = 5 }), {}
      for _, future in ipairs(pool:invoke_all(tasks)) do drawn[#drawn + 1] = future:get() end
      for _, number in ipairs(drawn) do
        assert.is_nil(distinct[number])
        distinct[number] = true
      end
    end)

    it("gives plain Lua's numbers after an explicit seed: " .. mode, function()
      local function draw() return math.randomseed(42) and { math.random(0), math.random(), math.random(6) } end
      assert.same({ draw(), draw() }, reset.observe(mode, { draw }))
      math.randomseed()
    end)
  end

  for mode, expected in pairs { rollback = { 1, 2 }, fresh = { 1, 1 } } do
    it("decides whether the registry and weak tables are left alone: " .. mode, function()
      local init = function() _G.weak = setmetatable({}, { __mode = "k" }) end
      local run <close> = reset.worker { reset = mode, init = init }
      local function task()
        local registry, weak = debug.getregistry(), _G.weak
        registry.count, weak.count = (registry.count or 0) + 1, (weak.count or 0) + 1
        return registry.count == weak.count and weak.count
      end
      assert.same(expected, { run(task), run(task) })
    end)
  end

  it("refuses an unknown mode", function()
    support.raises(function() luapool.new { reset = "rolback" } end, "reset", "rollback")
  end)
end)

describe("a rollback", function()
  it("goes back to the settings that `init` made", function()
    local run <close> = reset.worker { init = function()
      collectgarbage("generational")
      io.output(io.stderr)
      debug.sethook(type, "", 1000000)
    end }
    local function task()
      local seen = { collectgarbage("incremental"), io.output() == io.stderr, debug.gethook() == type }
      io.output(io.stdout)
      debug.sethook()
      return seen
    end
    for _ = 1, 2 do assert.same({ "generational", true, true }, run(task)) end
  end)

  it("turns warnings back to what `init` chose", function()
    local result = support.script [[
      local luapool = require "luapool"
      for _, switch in ipairs { { "@off", "@on" }, { "@on", "@off" } } do
        local pool <close> = luapool.single { init = function() warn(switch[1]) end }
        pool:submit(function() warn(switch[2]) warn("first with ", switch[1]) end):get()
        pool:submit(function() warn("second with ", switch[1]) end):get()
      end
    ]]
    assert.equal("Lua warning: first with @off\nLua warning: second with @on\n", (result.stderr:gsub("luapool: ", "")))
  end)

  it("covers what the `before` and `after` hooks change and capture", function()
    local calls = 0
    local run <close> = reset.worker {
      before = function() calls, _G.calls = calls + 1, calls + 1 end,
      after = count_in_global,
    }
    for _ = 1, 2 do assert.same({ 1, 1 }, run(function() return { _G.calls, count_in_global() } end)) end
  end)

  it("comes between the runs of a periodic task, and before a continuation", function()
    local pool <close> = luapool.single()
    local counts, runs = luapool.channel(0), 0
    local periodic = pool:submit({ between = 0.001 }, function()
      runs = runs + 1
      counts:send(count_in_global() + runs)
    end)
    for _ = 1, 3 do assert.same({ true, 2 }, { counts:receive(support.PATIENCE) }) end
    periodic:cancel()
    assert.equal(1, pool:submit(count_in_global):next(count_in_global):get(support.PATIENCE))
  end)

  it("keeps a subtask apart from the task that waits for it on the same thread", function()
    local pool <close> = luapool.single()
    assert.same({ 1, 1, 1, 2 }, pool:submit(function()
      local function count()
        math.count = (math.count or 0) + 1
        return math.count
      end
      return { count(), pool:submit(count):get(), pool:submit(count):get(), count() }
    end):get(support.PATIENCE))
  end)

  it("leaves a coroutine of the baseline, and the locals on its stack, to carry on", function()
    local run <close> = reset.worker { init = function()
      _G.step = coroutine.wrap(function()
        local steps = 0
        _G.steps = function() return steps end
        while true do steps = steps + coroutine.yield() end
      end)
      _G.step()
    end }
    local function task() return _G.step(1) or _G.steps() end
    -- The public API cannot tell that a captured local still lives on a stack.
    assert.same({ 1, os.getenv("LUAPOOL_PORTABLE") and 1 or 2 }, { run(task), run(task) })
  end)

  it("leaves no table bloated", function()
    local run <close> = reset.worker()
    local function kilobytes() return collectgarbage() and collectgarbage("count") end
    local before = run(kilobytes)
    run(function()
      for i = 1, 100000 do _G[i + 0.5], math[i] = true, true end
    end)
    assert.is_true(run(kilobytes) < before + 100)
  end)

  it("handles a baseline that is nested very deeply", function()
    local run <close> = reset.worker { init = function()
      local list = { count = 0 }
      for _ = 1, 50000 do list = { next = list } end
      _G.list = list
    end }
    local function task()
      local list = _G.list
      while list.next do list = list.next end
      list.count = list.count + 1
      return list.count
    end
    assert.same({ 1, 1 }, { run(task), run(task) })
  end)
end)

describe("the `keep` option", function()
  local modules
  setup(function()
    modules = reset.modules {
      store = [[local helper, calls = require "helper", 0
                local store = { cache = { nested = { count = 0 }, helper = helper }, count = 0 }
                function store.bump()
                  calls, store.count, helper.count = calls + 1, store.count + 1, helper.count + 1
                  store.cache.nested.count = store.cache.nested.count + 1
                  return { upvalue = calls, field = store.count, cache = store.cache.nested.count,
                           helper = helper.count }
                end
                return store]],
      helper = "return { count = 0 }",
      late = "return { cache = require('store').cache }",
    }
    package.preload["app.store"] = function() return { cache = {} } end
  end)
  teardown(function()
    modules:remove()
    package.preload["app.store"] = nil
  end)

  local function bump() return require("store").bump(), require "late" and nil end

  for how, init in pairs { ["a task"] = false, init = function() require "store" end } do
    for name, expected in pairs {
      store = { upvalue = 3, field = 3, cache = 3, helper = 1 },
      ["store.cache"] = { upvalue = 1, field = 1, cache = 3, helper = 1 },
      helper = { upvalue = 1, field = 1, cache = 1, helper = 3 },
    } do
      it(("spares '%s', loaded by %s, and nothing else"):format(name, how), function()
        local run <close> = reset.worker { keep = { name }, init = init or nil }
        run(bump)
        run(bump)
        assert.same(expected, (run(bump)))
        assert.same({ 1, 1 }, { run(count_in_global), run(count_in_global) })
      end)
    end
  end

  it("takes a global's path, and a path in a module with a dotted name", function()
    local run <close> = reset.worker {
      keep = { "memo", "App.memo", "app.store.cache" },
      init = function() _G.memo, _G.App = {}, { memo = {}, other = {} } end,
    }
    local function task()
      local sizes = {}
      for i, list in ipairs { _G.memo, _G.App.memo, require("app.store").cache, _G.App.other } do
        list[#list + 1] = {}
        sizes[i] = #list
      end
      return sizes
    end
    run(task)
    assert.same({ 2, 2, 2, 1 }, run(task))
  end)

  it("takes what it spares out of `watched_bytes`", function()
    local function watched(keep)
      local run <close> = reset.worker { keep = keep, init = function()
        _G.records = {}
        for i = 1, 1000 do _G.records[i] = { id = i } end
      end }
      run(os.time)
      return run.pool:stats().watched_bytes
    end
    assert.is_true(watched { "records" } < watched {} / 2)
  end)

  it("refuses anything but a list of names", function()
    for _, keep in ipairs { "store", { 1 }, { store = true } } do
      support.raises(function() luapool.new { keep = keep } end, "keep")
    end
  end)
end)

describe("the notice of a slow reset", function()
  local function stderr_with(keep)
    local _ <close> = reset.modules { atlas = "local t = {} for i = 1, 30000 do t[i] = { id = i } end return t" }
    local result = support.script(([[
      package.path = %q
      local pool <close> = require("luapool").single { name = "maps", keep = { %s } }
      pool:submit(function() require "atlas" end):get()
      for _ = 1, 60 do pool:submit(type, 1):get() end
    ]]):format(package.path, keep))
    assert.equal(0, result.status)
    return result.stderr
  end

  it("comes once, and names the pool, the module and the cures", function()
    local stderr = stderr_with("")
    assert.equal(1, select(2, stderr:gsub("\n", "")))
    for _, word in ipairs { "maps", "'atlas'", "keep", "share", "worker_local" } do assert.matches(word, stderr) end
  end)

  it("does not come when the module is kept", function() assert.equal("", stderr_with("'atlas'")) end)
end)

describe("a long string from init", function()
  it("is restored after one task wrote an equal string and the next reused its address", function()
    local run <close> = reset.worker { init = function() _G.text = ("a"):rep(300) end }
    run(function() _G.text = ("a"):rep(300) end)
    run(function()
      _G.text = nil
      collectgarbage()
      _G.text = ("b"):rep(300)
    end)
    assert.equal(("a"):rep(300), run(function() return _G.text end))
  end)
end)
