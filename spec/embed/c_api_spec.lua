-- Shows each test of the C files in this folder as a spec.
local support = require "spec.support"

local program = support.quote(support.build .. "/embed/tests")
local listing = support.shell(program)
assert(listing.status == 0 and listing.stdout ~= "", listing.stderr)

for file, name in listing.stdout:gmatch("([^\t]+)\t([^\n]+)\n") do
  describe("the C API (" .. file:match("([%w_]+)%.c$"):gsub("_", " ") .. ")", function()
    it(name, function()
      local result = support.shell(("exec %s %s %s"):format(program, support.quote(file), support.quote(name)))
      assert.equal("", result.stderr)
      assert.equal(0, result.status)
    end)
  end)
end
