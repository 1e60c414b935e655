local stop = require "spec.support.stop"
local support = require "spec.support"

-- `make exits` runs a thousand.
local EXITS = tonumber(os.getenv("LUAPOOL_EXITS")) or 24

describe("a program that exits with busy workers", function()
  it("neither crashes nor hangs, " .. EXITS .. " times over", function()
    for seed = 1, EXITS do
      -- Tasks are still making and dropping pools as it exits, so some thread may just have ended unjoined.
      local command = ("TSAN_OPTIONS=report_thread_leaks=0 %s spec/support/stop_busy_exit.lua %d"):format(
        support.lua, seed)
      local ok, err = pcall(function() stop.exited(support.shell(command), 42, "") end)
      assert(ok, ("%s: %s"):format(command, err))
    end
  end)
end)
