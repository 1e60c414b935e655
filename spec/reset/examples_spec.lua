local support = require "spec.support"

describe("the example", function()
  local function output_of(name)
    local result = support.shell(support.lua .. " examples/" .. name)
    assert.same({ 0, "" }, { result.status, result.stderr })
    return result.stdout
  end

  it("leaky_state.lua shows the leak without a reset, and none with it", function()
    assert.equal([[
reset = "none"
  /account is served to admin
  /public is served to admin
reset = "rollback"
  /account is served to admin
  /public is served to nobody
]], output_of("leaky_state.lua"))
  end)

  it("sqlite_per_worker.lua opens at most one connection for each worker, and closes it", function()
    assert.matches("^50 queries, 500500 cents in all\nconnections: ([1-4]) opened, %1 closed\n$",
      output_of("sqlite_per_worker.lua"))
  end)
end)
