-- Every way for a task to leave something behind: `leave` does it, and `see` gives a value that shows it.
-- luacheck: ignore 121 122 131 142 143
local leaks = { cases = {} }

leaks.modules = {
  app = [[
    local luapool = require "luapool"
    local calls, hidden = 0, { secret = "none" }
    local Class = {}
    Class.__index = Class
    function Class.name() return "class" end
    local app = {
      deep = { a = { b = { c = 1 } } }, list = { 1, 2, 3 }, empty = {}, one = 1, zero = 0.0, nan = 0 / 0, off = false,
      keyed = { [{ tag = "key" }] = true }, object = setmetatable({}, Class), weak = setmetatable({}, { __mode = "k" }),
      user = luapool.task_local(), options = luapool.task_local { default = { level = 1 } },
      trace = luapool.task_local { inherit = true },
    }
    app.deep.cycle = app
    function app.count() calls = calls + 1 end
    function app.calls() return calls end
    function app.hide(secret) hidden.secret = secret end
    function app.hidden() return hidden.secret end
    function app.environment() return _VERSION end
    return app
  ]],
  noisy = "NOISY = true function table.noisy() end",
}

local function case(name, leave, see) leaks.cases[#leaks.cases + 1] = { name = name, leave = leave, see = see } end
local function app() return (require "app") end

case("a new global", function() _G.user = "ana" end, function() return _G.user end)
case("a global set by loaded code", function() load("user = 1")() end, function() return _G.user end)
case("a replaced global", function() print = 1 end, function() return type(print) end)
case("a removed global", function() select = nil end, function() return type(select) end)
case("a replaced require", function() require = print end, function() return require == print end)
case("an emptied _G", function()
  local globals, next = _G, next
  for name in next, globals do globals[name] = nil end
end, function() return _VERSION end)
case("many globals", function()
  for i = 1, 500 do _G["name" .. i] = i end
end, function() return _G.name1 or _G.name500 end)
case("globals with odd keys", function() _G[1], _G[0.5], _G[true], _G[{}] = 1, 1, 1, 1 end, function()
  local count = 0
  for _ in next, _G do count = count + 1 end
  return count
end)
case("a metatable on _G", function() setmetatable(_G, { __index = function() return 1 end }) end,
  function() return _G.missing end)
case("a protected metatable", function() setmetatable(math, { __metatable = "locked" }) end,
  function() return getmetatable(math) end)
case("a library made weak, and collected", function()
  setmetatable(app().deep, { __mode = "v" })
  app().deep.a = {}
  collectgarbage()
end, function() return app().deep.a ~= nil and app().deep.a.b.c end)
case("a new library function", function() string.trim = print end, function() return type(("").trim) end)
case("a replaced library function", function() os.time = os.clock end, function() return math.type(os.time()) end)
case("a library constant", function() math.pi = 3 end, function() return math.pi end)
case("the strings' metatable", function() getmetatable("").__mod = string.format end,
  function() return (pcall(function() return "%d" % 1 end)) end)
case("the strings' methods", function() getmetatable("").__index = {} end, function() return type(("").len) end)
for name, value in pairs { numbers = 0, booleans = true, functions = print, strings = "" } do
  case("a metatable for " .. name, function() debug.setmetatable(value, { __name = "mine" }) end,
    function() return (getmetatable(value) or {}).__name end)
end
case("a metatable for nil", function() debug.setmetatable(nil, {}) end, function() return type(getmetatable(nil)) end)
case("a metatable for threads", function() debug.setmetatable(coroutine.running(), {}) end,
  function() return type(getmetatable(coroutine.running())) end)
case("the methods of files", function() getmetatable(io.stdout).__index.lines = 1 end,
  function() return type(io.stdin.lines) end)
case("one userdata's metatable", function() debug.setmetatable(io.stdin, {}) end,
  function() return io.type(io.stdin) end)
case("io.stdout replaced", function() io.stdout = io.stderr end, function() return io.stdout == io.stderr end)
case("the default output", function() io.output(io.stderr) end, function() return io.output() == io.stdout end)
case("the default input", function() io.input("/dev/null") end, function() return io.input() == io.stdin end)
case("a closed default output", function() io.output("/dev/null"):close() end,
  function() return (pcall(io.write, "")) end)

case("package.path", function() package.path = "" end, function() return package.path end)
case("package.cpath", function() package.cpath = "" end, function() return package.cpath end)
case("package.preload", function() package.preload.fake = type end, function() return (pcall(require, "fake")) end)
case("package.loaded", function() package.loaded.fake = {} end, function() return (pcall(require, "fake")) end)
case("a stubbed module", function() package.loaded.app = {} end, function() return app().one end)
case("package.searchers", function() table.remove(package.searchers, 2) end, function() return #package.searchers end)
case("a module's effects", function() require "noisy" end, function() return _G.NOISY or table.noisy end)

case("a module's field", function() app().one = 2 end, function() return app().one end)
case("a field deep in a module", function() app().deep.a.b.c = 2 end, function() return app().deep.a.b.c end)
case("a table changed and then detached", function()
  app().deep.a.b.c, app().deep.a = 2, { b = {} }
end, function() return app().deep.a.b.c end)
case("a list that grew", function() table.insert(app().list, 4) end, function() return #app().list end)
case("a list that shrank", function() table.remove(app().list) end, function() return #app().list end)
case("a sorted list", function() table.sort(app().list, function(a, b) return a > b end) end,
  function() return table.concat(app().list) end)
case("an empty table filled", function() app().empty.x = 1 end, function() return (next(app().empty)) end)
case("a table that is a key", function() next(app().keyed).tag = "mine" end,
  function() return next(app().keyed).tag end)
case("an integer turned float", function() app().one = 1.0 end, function() return math.type(app().one) end)
case("the sign of a zero", function() app().zero = -0.0 end, function() return 1 / app().zero end)
case("a NaN", function() app().nan = 1 end, function() return app().nan ~= app().nan end)
case("false turned nil", function() app().off = nil end, function() return type(app().off) end)
case("a class behind an object", function() getmetatable(app().object).name = os.clock end,
  function() return type(app().object.name()) end)
case("a removed metatable", function() setmetatable(app().object, nil) end,
  function() return type(app().object.name) end)
case("a new metamethod", function() getmetatable(app().object).__len = function() return 7 end end,
  function() return #app().object end)
case("a weak table's mode", function() getmetatable(app().weak).__mode = "v" end,
  function() return getmetatable(app().weak).__mode end)
case("a module's local", function() app().count() end, function() return app().calls() end)
case("a table in a module's local", function() app().hide("mine") end, function() return app().hidden() end)
case("debug.setupvalue", function() debug.setupvalue(app().environment, 1, {}) end,
  function() return app().environment() end)
case("debug.upvaluejoin", function()
  local mine = 9
  debug.upvaluejoin(app().calls, 1, function() return mine end, 1)
end, function() return app().calls() end)
case("luapool itself", function() require("luapool").now = 1 end, function() return type(require("luapool").now) end)

case("a task-local", function() app().user:set("ana") end, function() return app().user:get() end)
case("a task-local's default", function() app().options:get().level = 2 end,
  function() return app().options:get().level end)
case("an inherited task-local", function() app().trace:set(1) end, function() return app().trace:get() end)

case("a stopped collector", function() collectgarbage("stop") end, function() return collectgarbage("isrunning") end)
case("the collector's mode", function() collectgarbage("generational") end,
  function() return collectgarbage("incremental") end)
case("the collector's pause", function() collectgarbage("setpause", 400) end,
  function() return collectgarbage("setpause", 200) end)
case("the collector's step", function() collectgarbage("incremental", 0, 400) end,
  function() return collectgarbage("setstepmul", 100) end)
case("a debug hook", function() debug.sethook(function() end, "c") end, function() return type((debug.gethook())) end)
case("the random seed", function() math.randomseed(42) end, function()
  local drawn = math.random(0)
  math.randomseed(42)
  local seeded = { [math.random(0)] = true, [math.random(0)] = true }
  math.randomseed(42)
  return seeded[drawn]
end)

case("a finalizer's doings", function()
  _G.armed = setmetatable({}, { __gc = function() _G.armed = "finalized" end })
end, function() return collectgarbage() and type(_G.armed) end)
case("a suspended coroutine", function()
  app().resume = coroutine.wrap(function()
    local _ <close> = setmetatable({}, { __close = function() app().resume = "closed" end })
    coroutine.yield()
  end)
  app().resume()
end, function() return collectgarbage() and type(app().resume) end)

return leaks
