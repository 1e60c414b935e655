local support = require "spec.support"

describe("random submits, cancels, resizes and shutdowns from several threads", function()
  it("settle each future once, run each task at most once, and are all counted", function()
    local result = support.shell(support.quote(support.build .. "/stress_host") .. " 2 '' 1")
    assert.equal(0, result.status, result.stderr)
    assert.matches("^seed 1\n.* MiB resident\npassed: %d+ done", result.stdout)
  end)
end)
