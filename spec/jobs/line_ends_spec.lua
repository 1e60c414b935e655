local support = require "spec.support"
local jobs = require "spec.support.jobs"

local RECORD = '{"path":"/","status":200,"ms":1}'

for _, name in ipairs { "pipeline", "log_analysis" } do
  describe("examples/" .. name .. ".lua", function()
    it("says that it cannot read lines that end in CR alone", function()
      local folder <close> = support.folder()
      local result = jobs.example(name, folder:write("log", (RECORD .. "\r"):rep(3)))
      assert.equal(1, result.status)
      jobs.contains(result.stderr, "/log:1: a CR inside the line; lines must end in LF or CR LF\n")
    end)
  end)
end
