-- A sample of what `make faults` tries in full.
local support = require "spec.support"

local TRIALS = support.sanitizer and 10 or 40

describe("a script gets an error or the right answer, and no crash, hang or leak,", function()
  for resource, cause in pairs {
    ["malloc"] = "malloc fails",
    ["host-heap"] = "its own Lua heap cannot grow",
    ["worker-heap"] = "a worker's Lua heap cannot grow",
    ["thread"] = "a thread cannot be started",
  } do
    it("when " .. cause, function()
      local result = support.shell(("%s %d %s"):format(support.quote(support.build .. "/fault_host"), TRIALS, resource))
      assert.same({ 0, "" }, { result.status, result.stderr })
      assert.matches("onwards: %d+ requests, %d+ trials, [1-9]%d* raised an error", result.stdout)
    end)
  end
end)
