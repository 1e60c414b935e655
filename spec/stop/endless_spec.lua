local endless = require "spec.support.stop_endless"
local stop = require "spec.support.stop"
local support = require "spec.support"

local ALL_STOPPED = table.concat {
  "cancel\tcancelled\tstopped\tNEXT\n",
  "cancel_all\tcancelled\tstopped\tNEXT\n",
  "shutdown_now\tcancelled\tstopped\tclosed\n",
  "time_limit\texpired\tstopped\tNEXT\n",
}

-- Each runs in a child process, so that one which does not stop cannot slow the other specs.
describe("cancel, cancel_all, shutdown_now and time_limit", function()
  for _, group in ipairs { "spins", "waits", "stubborn_waits", "system_calls", "event_loops" } do
    for _, name in ipairs(stop.names(endless[group])) do
      it("stop a task in " .. name, function()
        local command = ("%s spec/support/stop_every_way.lua %s %s"):format(support.lua, group, support.quote(name))
        stop.exited(support.shell(command), 0, ALL_STOPPED)
      end)
    end
  end
end)
