-- Each line of jdk_traces.jsonl was recorded from the ThreadPoolExecutor of OpenJDK 17: the settings, the
-- steps, and the pool at rest after each step. JDK_TRACES names another file in the same format.
local json = require "dkjson"
local replay = require "spec.support.jdk_replay"

describe("a pool that grows when full does what the JDK did", function()
  for line in io.lines(os.getenv("JDK_TRACES") or "spec/pool/jdk_traces.jsonl") do
    local scenario = assert(json.decode(line))
    local name = ("in scenario %d: core %d, max %d, queue %d, %s"):format(
      scenario.seed, scenario.core, scenario.max, scenario.queue, scenario.policy)
    it(name, function() assert.equal(#scenario.steps, replay(scenario)) end)
  end
end)
