local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

describe("a file that a task leaves open", function()
  local folder
  setup(function() folder = reset.modules { holder = "return {}", late = "return {}" } end)
  teardown(function() folder:remove() end)

  local function open(path)
    local file = assert(io.open(path, "w"))
    return file:write("written")
  end

  local slot = luapool.task_local()
  local places = {
    ["nowhere"] = function(path) open(path) end,
    ["a global"] = function(path) _G.file = open(path) end,
    ["a module"] = function(path) require("holder").file = open(path) end,
    ["a global, before a module loads"] = function(path) _G.file = open(path) and require "late" end,
    ["a task-local"] = function(path) slot:set(open(path)) end,
    ["the default output"] = function(path) io.output(open(path)) end,
    ["a suspended coroutine"] = function(path)
      _G.resume = coroutine.wrap(function() coroutine.yield(open(path)) end)
      _G.resume()
    end,
    ["a hook's upvalue"] = function(path)
      local file = open(path)
      debug.sethook(function() return file end, "c")
    end,
    ["the error that it raises"] = function(path) error { file = open(path) } end,
    ["a result that cannot travel"] = open,
    ["a global, with the collector stopped"] = function(path) _G.file = collectgarbage("stop") and open(path) end,
  }
  local captured
  places["a captured variable"] = function(path)
    captured = open(path)
    return io.type(captured)
  end

  for _, mode in ipairs { "rollback", "fresh" } do
    for place, leave in pairs(places) do
      it(("is flushed before the future settles (%s): in %s"):format(mode, place), function()
        local run <close> = reset.worker { reset = mode }
        for _ = 1, 2 do
          local path = folder.path .. "/out"
          os.remove(path)
          run.pool:submit(leave, path):try(support.PATIENCE)
          assert.equal("written", support.read(path))
        end
      end)
    end
  end

  it("is flushed before the next item of a map", function()
    local pool <close> = luapool.single()
    assert.equal("written", pool:map(function(path, index)
      if index == 1 then return io.type(open(path)) end
      return io.lines(path)()
    end, { folder.path .. "/item", folder.path .. "/item" }, { chunk = 2 })[2])
  end)

  it("is flushed when the task was cancelled", function()
    local run <close> = reset.worker()
    local path, started = folder.path .. "/cancelled", luapool.channel()
    local future = run.pool:submit(function()
      _G.file = open(path)
      started:send(true)
      luapool.sleep(math.huge)
    end)
    assert(started:receive(support.PATIENCE))
    future:cancel()
    assert.is_true(future:stopped(support.PATIENCE))
    assert.equal("written", support.read(path))
  end)
end)

describe("a finalizer that a task leaves", function()
  local function collected_global() return collectgarbage() and _G.finalized end

  for name, attach in pairs { setmetatable = setmetatable, ["debug.setmetatable"] = debug.setmetatable } do
    it("has run, once, when the future settles: " .. name, function()
      local run <close>, builds = reset.counting_worker()
      local ran = luapool.channel()
      run(function()
        _G.object = attach({}, { __gc = function() _G.finalized = ran:send(true) end })
      end)
      assert.equal(1, #ran)
      assert.is_nil(run(collected_global))
      assert.same({ 1, 1 }, { #ran, #builds })
    end)
  end

  it("runs even when it arrived with an argument", function()
    local run <close> = reset.worker()
    local ran = luapool.channel()
    local object = setmetatable({}, { __gc = function() _G.finalized = luapool.worker_id() and ran:send(true) end })
    run(function(_) end, object)
    assert.equal(1, #ran)
    assert.is_nil(run(collected_global))
  end)

  it("sees the baseline, and not the task's changes", function()
    local run <close> = reset.worker()
    local seen = luapool.channel()
    run(function()
      _G.user, _G.object = "ana", setmetatable({}, { __gc = function() seen:send(type(_G.user)) end })
    end)
    assert.same({ true, "nil" }, { seen:receive(0) })
  end)

  it("cannot bring its object back", function()
    local run <close> = reset.worker()
    run(function() _G.object = setmetatable({}, { __gc = function(self) _G.finalized = self end }) end)
    assert.is_nil(run(collected_global))
  end)

  it("may make one more", function()
    local ran = luapool.channel()
    local run <close>, builds = reset.counting_worker { init = function() _G.ran = ran end }
    run(function()
      _G.object = setmetatable({}, { __gc = function()
        setmetatable({}, { __gc = function() _G.finalized = _G.ran:send(true) end })
      end })
    end)
    assert.equal(1, #ran)
    assert.is_nil(run(collected_global))
    assert.equal(1, #builds)
  end)

  it("costs the state if it always re-arms itself", function()
    local run <close>, builds = reset.counting_worker()
    run(function()
      local metatable = {}
      function metatable.__gc() _G.finalized = setmetatable({}, metatable) and true end
      setmetatable({}, metatable)
    end)
    assert.is_nil(run(collected_global))
    assert.equal(2, #builds)
  end)

  it("may raise without harm", function()
    local run <close> = reset.worker()
    assert.equal("result", run(function()
      _G.object = setmetatable({}, { __gc = function()
        _G.finalized = true
        error("boom")
      end })
      return "result"
    end))
    assert.is_nil(run(collected_global))
  end)

  it("may require a module", function()
    local _ <close> = reset.modules { cleanup = "finalized = true return { n = 0 }" }
    local run <close> = reset.worker()
    run(function() _G.object = setmetatable({}, { __gc = function() require("cleanup").n = 1 end }) end)
    assert.is_nil(run(collected_global))
    assert.equal(0, run(function() return require("cleanup").n end))
  end)

  it("does not pass for the effect of a module that loads meanwhile", function()
    local _ <close> = reset.modules { collector = "collectgarbage() return {}" }
    local run <close> = reset.worker()
    run(function()
      setmetatable({}, { __gc = function() _G.finalized = true end })
      require "collector"
    end)
    assert.is_nil(run(function() return require "collector" and _G.finalized end))
  end)
end)

describe("a userdata that a task leaves", function()
  it("is finalized with all that it held through the registry", function()
    local folder <close> = support.folder()
    local path = folder.path .. "/test.db"
    assert.same({ 1, 1 }, reset.observe("rollback", { function()
      local connection = assert(require("luasql.sqlite3").sqlite3():connect(path))
      assert(connection:execute("BEGIN EXCLUSIVE"))
      return tonumber((assert(connection:execute("SELECT 1 UNION SELECT 2")):fetch())) -- the cursor holds the lock
    end }))
  end)
end)

describe("a baseline object with a finalizer", function()
  it("outlives a task that drops it", function()
    local run <close> = reset.worker { init = function() _G.log = io.tmpfile() end }
    run(function()
      _G.log = nil
      collectgarbage()
    end)
    assert.equal("file", run(function() return io.type(_G.log) end))
  end)
end)

describe("a finalizer that loads modules in the middle of the rollback", function()
  it("does not disturb it", function()
    local run <close> = reset.worker()
    run(function()
      collectgarbage()
      _G.MARK = ("x"):rep(100)
      setmetatable({}, { __gc = function() require "pl.List" require "pl.Set" require "pl.xml" end })
      local list = {}
      for i = 1, 200000 do list[i] = i end -- debt for the collector, but no step
      return #list
    end)
    assert.same({}, run(function() return { _G.MARK, package.loaded["pl.List"] } end))
  end)
end)
