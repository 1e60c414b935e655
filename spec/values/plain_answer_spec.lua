-- A task gives the answer that plain Lua gives. The cases are in cases/; here each is run in every setting.
local cases = require "spec.support.cases"
local support = require "spec.support"

local TOPICS = { "data", "closures", "globals", "sandboxes", "libraries", "application", "loading", "bytecode" }

local function passes(prefix, topic, way, number)
  local command = ("%s %s spec/values/run_cases.lua %s %s %s"):format(prefix, support.lua, topic, way, number or "")
  assert.same({ status = 0, stdout = "", stderr = "" }, support.shell(command))
end

for _, topic in ipairs(TOPICS) do
  describe(topic, function()
    for number, case in ipairs(cases.load(topic, _ENV)) do
      it(case.name .. ", in a script", function() passes("", topic, "through_a_pool", number) end)
      it(case.name .. ", inside busted", function() cases.run(case, "through_a_pool") end)
    end

    it("all pass with no pool, so they ask for plain Lua's answer", function() passes("", topic, "plainly") end)

    it("all pass on the portable path", function() passes("LUAPOOL_PORTABLE=1", topic, "through_a_pool") end)
  end)
end
