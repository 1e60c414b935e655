local endless = require "spec.support.stop_endless"
local stop = require "spec.support.stop"
local support = require "spec.support"

-- Runs a script, and sends it SIGINT once it has called `ready` and then stays asleep in the kernel.
local function interrupted(source)
  local folder <close> = support.folder()
  local flag = folder.path .. "/ready"
  local script = folder:write("script.lua", stop.PRELUDE .. ([[
    local endless = require "spec.support.stop_endless"
    local function ready() support.write(%q, "") end
  ]]):format(flag) .. source)
  return support.shell(([[
    %s %s & child=$! flag=%s asleep=0
    while grep -qs '^State:.[^Z]' /proc/$child/status; do
      if [ -e "$flag" ] && grep -q '^State:.S' /proc/$child/status; then asleep=$((asleep + 1)); else asleep=0; fi
      if [ $asleep = 3 ]; then kill -INT $child; break; fi
      sleep 0.005
    done
    wait $child
  ]]):format(support.lua, support.quote(script), support.quote(flag)))
end

local function ends_interrupted(result, ...) stop.mentions(stop.exited(result, 1).stderr, "interrupted!", ...) end

describe("Ctrl-C", function()
  for _, name in ipairs(stop.names(endless.waits)) do
    it("ends a script in " .. name .. ", and cancels its tasks", function()
      ends_interrupted(interrupted(("endless.waits[%q](ready, endless.busy_pool())"):format(name)), "cancelled")
    end)
  end

  it("ends a script that is leaving a pool's scope", function()
    ends_interrupted(interrupted [[
      local pool <close> = endless.busy_pool().pool
      ready()
    ]], "cancelled 1 task")
  end)

  for name, task in pairs { waits = "luapool.sleep(math.huge)", ["runs a command"] = "os.execute('exec sleep 300')" } do
    it("ends a script whose thread has a caller_runs task that " .. name, function()
      ends_interrupted(interrupted([[
        local pool = luapool.new { max = 1, queue = 0, on_full = "caller_runs" }
        pool:execute(luapool.sleep, support.PATIENCE / 6)
        pool:submit(function() ready() ]] .. task .. " end)"), "cancelled 1 task")
    end)
  end

  it("reaches the script while a task is in os.execute", function()
    ends_interrupted(interrupted [[
      local future = stop.start(luapool.single(), function(started) return started(), os.execute("exec sleep 300") end)
      ready()
      future:get()
    ]], "cancelled 1 task")
  end)

  it("is an error that the script can catch, and that leaves the awaited task alone", function()
    stop.exited(interrupted [[
      local pool <close> = luapool.single()
      local gate, future = support.occupy(pool)
      print(select(2, pcall(function() return ready(), future:get() end)):match("interrupted!"), future:status())
      gate:close()
      print(future:try())
    ]], 0, "interrupted!\trunning\ntrue\n")
  end)

  it("that was caught does not cost a script that goes on its later work", function()
    stop.exited(interrupted [[
      local pool = luapool.single()
      pcall(function() return ready(), luapool.sleep(math.huge) end)
      pool:submit(luapool.sleep, 0.01):get()
      pool:execute(function()
        support.eventually(function() return pool:state() ~= "running" end)
        luapool.sleep(0.01)
        print("finished")
      end)
    ]], 0, "finished\n")
  end)

  it("kills a script that has ended and is waiting for its tasks", function()
    local result = interrupted [[
      local pool = luapool.single()
      pool:execute(function()
        support.eventually(function() return pool:state() == "shutdown" end)
        ready()
        luapool.sleep(math.huge)
      end)
    ]]
    stop.exited(result, 128 + 2)
  end)
end)
