-- Usage: run_cases.lua TOPIC WAY [NUMBER]. Runs one case of a topic, or all, as a plain script.
local cases = require "spec.support.cases"

local topic, way, only = arg[1], arg[2], tonumber(arg[3])
local passed = true
for number, case in ipairs(cases.load(topic, _G)) do
  if number == (only or number) then
    local ok, err = pcall(cases.run, case, way)
    if not ok then io.stderr:write(case.name, ": ", tostring(err), "\n") end
    passed = passed and ok
  end
end
os.exit(passed, true)
