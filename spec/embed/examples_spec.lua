-- The example hosts, which make/embed.mk builds against an installed copy.
local support = require "spec.support"

local function output_of(example)
  local result = support.shell(support.quote(support.build .. "/embed/" .. example))
  assert.equal("", result.stderr)
  assert.equal(0, result.status)
  return result.stdout
end

-- The frame loop's jobs, run here in plain Lua on the same map.
local function plain_terrain()
  local engine = { size = 48, cost = function(x, y) return 1 + (7 * x + 13 * y + x * y) % 9 end }
  local environment = setmetatable({ require = function() return engine end }, { __index = _G })
  return assert(loadfile("examples/hosts/terrain.lua", "t", environment))()
end

describe("the example hosts", function()
  it("the frame loop gets its jobs' results, and plays on beside a job that never ends", function()
    local output, terrain = output_of("frame_loop"), plain_terrain()
    for _, line in ipairs {
      "the whole map costs " .. terrain.survey(),
      "route to 10,10: costs " .. terrain.route { x = 10, y = 10 },
      "route to 48,48: costs " .. terrain.route { x = 48, y = 48 },
      "(off the map)",
      "gave up on the runaway in frame 30",
      "runaway: the task was cancelled",
    } do
      assert.matches(line .. "\n", output, 1, true)
    end
    assert.is_true(tonumber(output:match("played (%d+) frames\n$")) >= 30)
  end)

  it("the service answers each request, within its limits", function()
    assert.equal([[
greet -> 200 hello, reader, from the north
sum -> 200 42
sum -> 500 not a number: two
spin -> 504 the task ran past its time_limit
greet -> 200 hello, again, from the north
hoard -> 507 not enough memory (the memory_limit is 4194304 bytes)
sum -> 200 4
remember -> 200 the last user was nobody
remember -> 200 the last user was nobody
]], output_of("service"))
  end)
end)
