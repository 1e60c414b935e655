local case = ...
local same = require "spec.support.same"

local function sandboxed(source, env) return assert(load(source, "=sandbox", "t", env)) end

-- Which of the things that a sandbox holds back this code can see.
local PROBE = "return { os = os ~= nil, io = io ~= nil, load = load ~= nil, _G = _G ~= nil, SECRET = SECRET ~= nil }"

local function sees(run, env, names)
  local expected = { os = false, io = false, load = false, _G = false, SECRET = false }
  for _, name in ipairs(names) do expected[name] = true end
  rawset(_G, "SECRET", "kept from the sandbox")
  local probe = sandboxed(PROBE, env)
  same(expected, run(probe))
  same(expected, run(function() return probe() end))
  same(expected, run(function() return probe end)())
  same(expected, run(assert(load(string.dump(probe, true), "=stripped", "b", env))))
end

local function lookup(fn) return setmetatable({}, { __index = function(_, name) return fn(name) end }) end

case("an empty sandbox stays empty", function(run) sees(run, {}, {}) end)

case("a list of allowed names stays that list", function(run)
  sees(run, { os = { time = os.time }, math = math }, { "os" })
  same({ "function", "nil" }, run(sandboxed("return { type(os.time), type(os.exit) }", {
    os = { time = os.time }, type = type,
  })))
end)

case("a sandbox that is its own _G", function(run)
  local env = {}
  env._G = env
  sees(run, env, { "_G" })
  assert(run(sandboxed("return _G == _ENV and _G.os == nil", env)))
end)

case("a sandbox that inherits from a list of allowed names", function(run)
  sees(run, setmetatable({}, { __index = { io = {} } }), { "io" })
end)

case("a sandbox whose __index function allows some names", function(run)
  local G = _G
  sees(run, lookup(function(name) return name == "load" and G.load or nil end), { "load" })
end)

case("a sandbox whose __index function denies some names", function(run)
  local G = _G
  local denied = { os = true, io = true, SECRET = true }
  sees(run, lookup(function(name) return not denied[name] and G[name] or nil end), { "load", "_G" })
end)

case("a sandbox that raises on an unknown name", function(run)
  local env = lookup(function(name) error("denied: " .. name, 0) end)
  same({ false, "denied: os" }, { run(pcall, sandboxed("return os", env)) })
end)

case("a sandbox that inherits from _G keeps its own names, and its writes", function(run)
  rawset(_G, "SHARED", 5)
  local env = setmetatable({ os = false, own = 1 }, { __index = _G })
  local code = sandboxed("made = own + SHARED; return { os, made, rawget(_G, 'made') == nil, ('x'):rep(2) }", env)
  same({ false, 6, true, "xx" }, run(code))
end)

case("a read-only view of _G stays read-only", function(run)
  local env = setmetatable({}, { __index = _G, __newindex = function() error("read-only", 0) end })
  same({ false, "read-only" }, { run(pcall, sandboxed("x = 1", env)) })
end)

case("a read-only view of _G through a function stays read-only", function(run)
  local G = _G
  local env = lookup(function(name) return G[name] end)
  getmetatable(env).__newindex = function() error("read-only", 0) end
  same({ false, "read-only" }, { run(pcall, sandboxed("x = 1", env)) })
end)

case("templates that look in their variables and then in _G keep their own variables", function(run)
  local G = _G
  local function template(source, variables)
    return sandboxed(source, lookup(function(name) return variables[name] or G[name] end))
  end
  local ana, bo = template("return user", { user = "ana" }), template("return user", { user = "bo" })
  same({ "ana", "bo" }, run(function() return { ana(), bo() } end))
  same("admin", run(template("return type", { type = "admin" })))
end)

case("a nil _ENV stays nil", function(run)
  same(false, (run(pcall, sandboxed("return os", nil))))
end)

case("two functions share one sandbox, and the task is outside it", function(run)
  local env = {}
  local write, read = sandboxed("x = ...", env), sandboxed("return x", env)
  same({ 3, 3, true }, run(function()
    write(3)
    return { read(), env.x, rawget(_G, "x") == nil }
  end))
end)

case("a local _ENV is a sandbox", function(run)
  local function confine(_ENV) -- luacheck: ignore 212
    return function() return os end
  end
  same("mine", run(confine { os = "mine" }))
end)

case("a task that replaces its _ENV leaves the next run alone", function(run)
  for _ = 1, 2 do
    same("table", run(sandboxed("local kind = type(os); _ENV = {}; return kind", _G)))
  end
end)
