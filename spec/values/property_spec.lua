local support = require "spec.support"
local same = require "spec.support.same"

describe("random graphs of tables, closures and named values keep their structure and identities", function()
  for name, prefix in pairs { ["by default"] = "", ["on the portable path"] = "LUAPOOL_PORTABLE=1" } do
    it(name, function()
      local result = support.shell(("%s %s spec/values/random_graphs.lua 1 400"):format(prefix, support.lua))
      assert.same({ status = 0, stdout = "400 graphs\n", stderr = "" }, result)
    end)
  end
end)

describe("the comparison that those rest on", function()
  local function getter(value) return function() return value end end
  local function getters(shared)
    local first, second = getter(1), getter(1)
    if shared then debug.upvaluejoin(first, 1, second, 1) end
    return { first, second }
  end
  local function keyed(value)
    local key = {}
    return { key, [key] = value }
  end
  local leaf = {}

  for name, pair in pairs {
    ["an integer from a float"] = { 1, 1.0 },
    ["the two zeros apart"] = { 0.0, -0.0 },
    ["an extra field"] = { {}, { x = 1 } },
    ["a lost alias"] = { { leaf, leaf }, { {}, {} } },
    ["a lost metatable"] = { setmetatable({}, {}), {} },
    ["a changed upvalue"] = { getter(1), getter(2) },
    ["an upvalue that is no longer shared"] = { getters(true), getters(false) },
    ["a change under a table key"] = { keyed(1), keyed(2) },
  } do
    it("tells " .. name, function()
      support.raises(function() same(pair[1], pair[2]) end, "value")
      support.raises(function() same(pair[2], pair[1]) end, "value")
    end)
  end
end)
