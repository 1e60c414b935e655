-- The files in spec/values/cases/ hold programs that call `run(fn, ...)` and check the answer. The same
-- program must pass whether `run` is a plain call or a task, in a script or inside busted.
local luapool = require "luapool"
local support = require "spec.support"

local cases = {}

-- The cases of one topic, each { name, body }, loaded with `env` as their _ENV.
function cases.load(topic, env)
  local list = {}
  local chunk = assert(loadfile(("spec/values/cases/%s.lua"):format(topic), "t", env))
  chunk(function(name, body) list[#list + 1] = { name = name, body = body } end)
  return list
end

function cases.plainly(body)
  body(function(fn, ...) return fn(...) end)
end

function cases.through_a_pool(body)
  local pool <close> = luapool.single()
  body(function(fn, ...) return pool:submit(fn, ...):get(support.PATIENCE) end)
end

-- Gives a value for `<close>` that puts the table's fields and metatable back as they are now.
local function preserve(t)
  local saved, metatable = {}, getmetatable(t)
  for key, value in next, t do saved[key] = value end
  return setmetatable({}, { __close = function()
    setmetatable(t, nil)
    for key in next, t do t[key] = saved[key] end
    for key, value in next, saved do t[key] = value end
    setmetatable(t, metatable)
  end })
end

-- Runs a case the named way, and undoes what it did to the globals and to `package`.
function cases.run(case, way)
  local _ <close> = preserve(_G)
  local _ <close> = preserve(package)
  local _ <close> = preserve(package.loaded)
  local _ <close> = preserve(package.preload)
  cases[way](case.body)
end

return cases
