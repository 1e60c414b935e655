-- luacheck: ignore 122 142 143
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

describe("a module first required in a task", function()
  local modules
  setup(function()
    modules = reset.modules {
      counter = "local n = 0 return { next = function() n = n + 1 return n end, options = { depth = 1 } }",
      traced = "local file <close> = io.open(select(2, ...) .. '.log', 'a') file:write('x') return {}",
      shout = [[function string.shout(s) return s:upper() .. "!" end
                SHOUTS = { count = 0 }
                return { hello = function(s) return s:shout() end }]],
      outer = "local shout = require 'shout' OUTER = ('a'):shout() return { shout = shout }",
      user = "return require 'shout'",
      silent = "SILENT = 'loaded'",
      remover = "os.remove = nil return true",
      indexer = "debug.setmetatable(0, { __index = math }) return true",
      witness = [[return { global = MARK, upper = string.upper, depth = require('counter').options.depth,
                           output = io.output() }]],
      context = "return { user = require('luapool').task_local() }",
      greeter = "return { user = require('context').user:get() }",
      client = "local backend = require 'backend' return { fetch = function() return backend.fetch() end }",
      backend = "return { fetch = function() return 'real' end }",
      broken = "HALF = true require('counter').next() error('no database')",
      tolerant = "return { ok = pcall(require, 'broken'), next = require('counter').next }",
      garbled = "return {",
      needy = "return { loud = ('a'):shout() }",
      hungry = "HALF = true local t = {} while true do t[#t + 1] = {} end",
      slow = "HALF = true require('context').started:send(true) while true do end",
      ping = [[local M = {} package.loaded.ping = M
               local pong = require "pong"
               function M.name() return "ping" end
               function M.other() return pong.name() end
               return M]],
      pong = [[local M = {} package.loaded.pong = M
               local ping = require "ping"
               function M.name() return "pong" end
               function M.other() return ping.name() end
               return M]],
      endless = "return require 'endless'",
      registry = "return {}",
      plugin_a = "table.insert(require 'registry', 'a')",
      plugin_b = "table.insert(require 'registry', 'b')",
      plugins = "require 'plugin_a' require 'plugin_b'",
      space_a = "App = App or {} App.a = 'a'",
      space_b = "App = App or {} App.b = 'b'",
      spaces = "require 'space_a' require 'space_b'",
      defaults = "LEVEL = LEVEL or 'info'",
    }
  end)
  teardown(function() modules:remove() end)

  -- Each task must give its expected value, in the first round and in the second.
  local function expect(expected, tasks)
    local twice = table.move(expected, 1, #tasks, #tasks + 1, table.move(expected, 1, #tasks, 1, {}))
    assert.same(twice, reset.observe("fresh", tasks))
    assert.same(twice, reset.observe("rollback", tasks))
  end

  it("loads once for each worker", function()
    local run <close> = reset.worker()
    for _ = 1, 5 do run(function() require "traced" end) end
    assert.equal("x", support.read(modules.path .. "/traced.lua.log"))
  end)

  it("is pristine for each task", function()
    expect({ { 1, 1 } }, { function()
      local counter = require "counter"
      local seen = { counter.next(), counter.options.depth }
      counter.options.depth, counter.next = 9, nil
      return seen
    end })
  end)

  it("is one value throughout a task, and comes with its file's name the first time", function()
    expect({ { true, modules.path .. "/counter.lua", 1 } }, { function()
      local counter, path = require "counter"
      return { counter == require "counter", path, select("#", require "counter") }
    end })
  end)

  describe("has its effects undone after the task and replayed for the next that asks:", function()
    it("globals and library functions", function()
      expect({ { "A!", 1 }, {} }, {
        function()
          require "shout"
          _G.SHOUTS.count = _G.SHOUTS.count + 1
          return { ("a"):shout(), _G.SHOUTS.count }
        end,
        function() return { string.shout, _G.SHOUTS, package.loaded.shout } end,
      })
    end)

    it("when it returns nothing", function()
      expect({ { true, "loaded" }, {} }, {
        function() return { (require "silent"), _G.SILENT } end,
        function() return { _G.SILENT } end,
      })
    end)

    it("a removal", function()
      expect({ "nil", "function" }, {
        function() return require "remover" and type(os.remove) end,
        function() return type(os.remove) end,
      })
    end)

    it("a basic type's metatable", function()
      expect({ 2, false }, {
        function() return require "indexer" and (2.5):floor() end,
        function() return getmetatable(0) ~= nil end,
      })
    end)

    it("those of the modules that it requires, in either order", function()
      local function outer() return { require("outer").shout == package.loaded.shout, _G.OUTER, ("b"):shout() } end
      local function inner() return { require("shout").hello("c"), _G.OUTER } end
      expect({ { true, "A!", "B!" }, { "C!" } }, { outer, inner })
      expect({ { "C!" }, { true, "A!", "B!" } }, { inner, outer })
    end)

    it("only once in a task", function()
      expect({ "mine" }, { function()
        require "shout"
        string.shout = "mine"
        require "user"
        return string.shout
      end })
    end)

    it("from a coroutine", function()
      expect({ "A!", false }, {
        function() return coroutine.wrap(function() return require("shout").hello("a") end)() end,
        function() return string.shout ~= nil end,
      })
    end)

    it("for every item of a map whose function captures it", function()
      support.write(modules.path .. "/globals.lua",
        "function Double(n) return 2 * n end return { double = function(n) return Double(n) end }")
      local globals = require "globals"
      _G.Double, package.loaded.globals = nil, globals
      finally(function() package.loaded.globals = nil end)
      local pool <close> = luapool.single()
      assert.same({ 2, 4, 6 }, pool:map(function(n) return globals.double(n) end, { 1, 2, 3 }, { chunk = 3 }))
    end)
  end)

  it("has lasting effects when `init` requires it", function()
    local run <close> = reset.worker { init = function() require "shout" end }
    for _ = 1, 2 do
      assert.same({ "A!", 1 }, run(function()
        _G.SHOUTS.count = _G.SHOUTS.count + 1
        return { ("a"):shout(), _G.SHOUTS.count }
      end))
    end
  end)

  describe("does not carry the loading task's state to later ones:", function()
    it("globals, library functions and other modules", function()
      local run <close> = reset.worker()
      assert.same({ "first", 7 }, run(function()
        _G.MARK, string.upper, require("counter").options.depth = "first", string.lower, 7
        require "witness"
        return { _G.MARK, require("counter").options.depth }
      end))
      assert.same({ "A", 1 }, run(function()
        local witness = require "witness"
        return { witness.upper("a"), witness.depth, witness.global }
      end))
    end)

    it("the default output", function()
      local run <close> = reset.worker()
      run(function()
        io.output(io.tmpfile())
        require "witness"
      end)
      assert.is_true(run(function() return require("witness").output == io.stdout end))
    end)

    it("a debug hook's doings", function()
      local run <close> = reset.worker()
      run(function()
        debug.sethook(function() _G.MARK = "traced" end, "l")
        require "counter"
      end)
      assert.is_nil(run(function() return require "counter" and _G.MARK end))
    end)

    it("a task-local", function()
      local run <close> = reset.worker()
      assert.equal("ana", run(function()
        require("context").user:set("ana")
        require "greeter"
        return require("context").user:get()
      end))
      assert.is_nil(run(function() return require("greeter").user end))
    end)
  end)

  describe("together with others", function()
    it("works from either end of a cycle", function()
      expect({ "pong", "ping" }, {
        function() return require("ping").other() end,
        function() return require("pong").other() end,
      })
    end)

    it("may use the effects of one that the task required earlier", function()
      expect({ "A!", false }, {
        function() return require "shout" and require("needy").loud end,
        function() return (pcall(require, "needy")) end,
      })
    end)

    it("adds to the same list", function()
      expect({ "ab", "b", "ba" }, {
        function() return require "plugin_a" and require "plugin_b" and table.concat((require "registry")) end,
        function() return require "plugin_b" and table.concat((require "registry")) end,
        function() return require "plugin_b" and require "plugin_a" and table.concat((require "registry")) end,
      })
    end)

    it("adds to the end of a list alone, as it did after a sibling", function()
      expect({ { "a", "b" }, { "b" } }, {
        function() return require "plugins" and (require "registry") end,
        function() return require "plugin_b" and (require "registry") end,
      })
    end)

    it("adds to the same global namespace", function()
      expect({ { a = "a", b = "b" }, { b = "b" } }, {
        function() return require "space_a" and require "space_b" and _G.App end,
        function() return require "space_b" and _G.App end,
      })
    end)

    it("has the same effects alone as when another module first required it", function()
      expect({ { a = "a", b = "b" }, { b = "b" } }, {
        function() return require "spaces" and _G.App end,
        function() return require "space_b" and _G.App end,
      })
    end)

    it("does not put its default over the task's own value", function()
      expect({ "debug", "info" }, {
        function()
          _G.LEVEL = "debug"
          return require "defaults" and _G.LEVEL
        end,
        function() return require "defaults" and _G.LEVEL end,
      })
    end)
  end)

  describe("that fails", function()
    local function is_untouched() return not _G.HALF and require("counter").next() == 1 end

    for name, message in pairs { broken = "no database", garbled = "garbled.lua:1:", absent = "'absent' not found",
      endless = "overflow" } do
      it("raises in each task that asks, and leaves nothing: " .. name, function()
        local run <close> = reset.worker()
        for _ = 1, 2 do
          support.raises(function() run(function() require(name) end) end, message)
          assert.is_true(run(is_untouched))
        end
      end)
    end

    it("leaves the task's own changes in place", function()
      expect({ { false, "mine" } }, { function()
        _G.MARK = "mine"
        return { pcall(require, "broken"), _G.MARK }
      end })
    end)

    it("can be caught by the module that requires it", function()
      expect({ { false, 2 }, true }, {
        function() return { require("tolerant").ok, require("tolerant").next() } end,
        is_untouched,
      })
    end)

    it("leaves nothing when it runs out of memory", function()
      local run <close> = reset.worker { memory_limit = 1 << 20 }
      support.raises(function() run(function() require "hungry" end) end, "memory")
      assert.is_true(run(is_untouched))
    end)

    it("leaves nothing when it is cancelled", function()
      local started = luapool.channel()
      local run <close> = reset.worker { init = function() require("context").started = started end }
      local future = run.pool:submit(function() require "slow" end)
      assert(started:receive(support.PATIENCE))
      future:cancel()
      assert.is_true(run(is_untouched))
    end)
  end)

  describe("sees a stub, which goes away with the task:", function()
    local function real() return require("client").fetch() end
    local stubs = {
      ["package.loaded"] = function(stub) package.loaded.backend = stub end,
      ["package.preload"] = function(stub) package.preload.backend = function() return stub end end,
      ["package.searchers"] = function(stub)
        table.insert(package.searchers, 1, function(name) return name == "backend" and function() return stub end end)
      end,
      ["package.path"] = function(_, folder) package.path = folder .. "/?.stub;" .. package.path end,
    }
    for place, install in pairs(stubs) do
      it(place, function()
        local folder = modules.path
        support.write(folder .. "/backend.stub", "return { fetch = function() return 'stub' end }")
        local function stubbed()
          install({ fetch = function() return "stub" end }, folder)
          return real()
        end
        expect({ "stub", "real" }, { stubbed, real })
        expect({ "real", "stub" }, { real, stubbed })
      end)
    end
  end)

  it("loads again for a task that drops it from package.loaded", function()
    expect({ { 1, 1, false } }, { function()
      local first = require "counter"
      package.loaded.counter = nil
      local second = require "counter"
      return { first.next(), second.next(), first == second }
    end })
  end)

  describe("from Penlight:", function()
    it("pl.strict binds only the tasks that require it", function()
      local function reads_undeclared() return (pcall(function() return _G.undeclared end)) end
      expect({ false, true, { true, false }, false }, {
        function() return require "pl.strict" and reads_undeclared() end,
        reads_undeclared,
        function()
          require "pl.strict"
          load("undeclared = nil")() -- a main chunk may declare a global
          return { reads_undeclared(), (pcall(function() return _G.another end)) }
        end,
        function() return require "pl.strict" and reads_undeclared() end,
      })
    end)

    it("other modules load in a task that is strict", function()
      expect({ "{1,2}" }, { function() return require "pl.strict" and tostring(require("pl.List") { 1, 2 }) end })
    end)

    it("`require 'pl'` gives its lazy globals only to the tasks that ask", function()
      expect({ "{a,b}", {}, "{x=1}" }, {
        function() return require "pl" and tostring(_G.List(_G.stringx.split("a b"))) end,
        function() return { _G.List, _G.stringx, _G.utils, getmetatable(_G) } end,
        function() return require "pl" and _G.pretty.write({ x = 1 }, "") end,
      })
    end)

    it("`require 'pl'` and pl.strict work together, in either order", function()
      local function probe() return { tostring(_G.List { 1 }), (pcall(function() return _G.undeclared end)) } end
      local tasks = {
        function() return require "pl" and require "pl.strict" and probe() end,
        function() return require "pl.strict" and require "pl" and probe() end,
      }
      assert.same(reset.observe("fresh", tasks), reset.observe("rollback", tasks))
    end)

    it("stringx.import() lasts for one task", function()
      expect({ true, false }, {
        function()
          require("pl.stringx").import()
          return ("abc"):startswith("a")
        end,
        function() return require "pl.stringx" and string.startswith ~= nil end,
      })
    end)
  end)
end)

describe("luapool itself, first loaded beside a stub,", function()
  it("is rolled back like any module", function()
    local run <close> = reset.worker()
    run(function()
      package.loaded.stub = true
      require("luapool").now = false
    end)
    assert.equal("function", run(function() return type(require("luapool").now) end))
  end)
end)
