local luapool = require "luapool"
local stop = require "spec.support.stop"
local support = require "spec.support"

local PATIENCE = support.PATIENCE

local function quietly(stdout, source) assert.equal("", stop.exited(stop.script(source), 0, stdout).stderr) end

describe("a script that ends", function()
  it("waits for its running, queued, delayed and chained tasks, and ends its periodic ones", function()
    quietly("running\nqueued\nchained\ndelayed\n", [[
      local pool, gate = luapool.single(), luapool.channel()
      pool:execute({ every = 0.001 }, os.time)
      pool:execute(function()
        support.eventually(function() return pool:state() == "shutdown" end)
        print("running")
      end)
      pool:submit(print, "queued"):next(function()
        print("chained")
        gate:close()
      end)
      pool:execute({ delay = 0.05 }, function()
        gate:receive()
        print("delayed")
      end)
    ]])
  end)

  it("lets those tasks submit more, also to an older pool", function()
    quietly("OWN\tOLDER\n", [[
      local older, pool = luapool.single(), luapool.single()
      pool:execute(function()
        support.eventually(function() return pool:state() == "shutdown" end)
        print(pool:submit(string.upper, "own"):get(), older:submit(string.upper, "older"):get())
      end)
    ]])
  end)

  it("lets them submit more when the script no longer holds the pool", function()
    quietly("OWN\n", [[
      do
        local pool = luapool.single()
        pool:execute(function()
          support.eventually(function() return pool:state() == "shutdown" end)
          print(pool:submit(string.upper, "own"):get())
        end)
      end
      collectgarbage()
    ]])
  end)

  it("closes worker_locals, and runs the terminated hook and pending callbacks", function()
    quietly("closed\nterminated\ncallback\tdone\n", [[
      local resource = luapool.worker_local(os.time, function() print("closed") end)
      local pool = luapool.single { terminated = function() print("terminated") end }
      pool:submit(function() resource:get() end):on_done(function(future) print("callback", future:status()) end)
    ]])
  end)

  for ending, status in pairs { ["error('mine')"] = 1, ["os.exit(7, true)"] = 7 } do
    it("by " .. ending .. " waits too, and keeps its status", function()
      stop.exited(stop.script([[
        local pool = luapool.single()
        pool:execute(function()
          support.eventually(function() return pool:state() == "shutdown" end)
          print("finished")
        end)
      ]] .. ending), status, "finished\n")
    end)
  end

  it("by an error in a pool's scope cancels its tasks, and says how many", function()
    local result = stop.script [[
      local pool <close> = luapool.single { name = "scoped" }
      for _ = 1, 3 do pool:execute(stop.spin) end
      error("mine")
    ]]
    stop.mentions(stop.exited(result, 1).stderr, "scoped: cancelled 3 tasks", "mine")
  end)

  it("says after 5 s what it is waiting for, once, and goes on waiting", function()
    local result = stop.script [[
      local pool, start = luapool.single { name = "slow" }, luapool.now()
      pool:execute({ name = "laggard" }, function()
        support.eventually(function()
          luapool.sleep(0.02)
          return support.read("/proc/self/fd/2") ~= ""
        end)
        print(luapool.now() - start >= 5)
      end)
      pool:execute(print, "queued")
    ]]
    assert.equal("luapool: slow: the state is closing, and still waiting for 2 unfinished tasks "
      .. "(1 queued, 0 scheduled; running: 'laggard')\n", stop.exited(result, 0, "true\nqueued\n").stderr)
  end)

  it("closes hundreds of pools newest first", function()
    quietly("FIRST\n", [[
      POOLS = {}
      for i = 1, 300 do POOLS[i] = luapool.single() end
      local first, last = POOLS[1], POOLS[300]
      last:execute(function()
        support.eventually(function() return last:state() == "shutdown" end)
        print(first:submit(string.upper, "first"):get())
      end)
    ]])
  end)

  it("frees a function that is first sent while a state closes", function() -- as the leak checker sees
    quietly("sent\n", [[
      local channel = luapool.channel()
      local slot = luapool.worker_local(os.time, function() channel:send(function() return "sent" end) end)
      local pool = luapool.single()
      pool:submit(function() slot:get() end):get()
      pool:close()
      print(select(2, channel:receive(0))())
      LAST = setmetatable({}, { __gc = function() channel:send(function() end) end })
    ]])
  end)
end)

describe("os.exit in a script", function()
  it("does not wait, and reports what it abandons in each pool", function()
    local result = stop.script [[
      local first, second = luapool.single { name = "first" }, luapool.single { name = "second" }
      local spinner = first:submit({ name = "spinner" }, stop.spin)
      support.eventually(function() return spinner:status() == "running" end)
      first:execute(print, "queued")
      second:execute({ delay = 3600 }, print, "delayed")
      os.exit(5)
    ]]
    stop.mentions(stop.exited(result, 5, "").stderr,
      "first: the program is exiting, and has abandoned 2 unfinished tasks (1 queued, 0 scheduled; running: 'spinner')",
      "second: the program is exiting, and has abandoned 1 unfinished task (0 queued, 1 scheduled)")
  end)

  it("says nothing when nothing is left", function()
    quietly("", [[
      local pool = luapool.single()
      pool:submit(os.time):get()
      pool:submit(stop.spin):cancel()
      os.exit(0)
    ]])
  end)
end)

describe("a pool whose last handle is collected", function()
  it("finishes its tasks and terminates, without blocking the collector", function()
    local ended = luapool.channel()
    local function make()
      local pool = luapool.single { terminated = function() ended:send(true) end }
      return support.occupy(pool), pool:submit(string.upper, "queued")
    end
    local gate, queued = make()
    collectgarbage()
    collectgarbage()
    assert.same({ 0, "queued" }, { #ended, queued:status() })
    gate:close()
    assert.equal("QUEUED", queued:get(PATIENCE))
    assert.is_true((ended:receive(PATIENCE)))
  end)

  it("stays open while a task or a message holds one", function()
    local mail = luapool.channel()
    mail:send(luapool.single())
    collectgarbage()
    collectgarbage()
    local pool <close> = select(2, mail:receive())
    assert.equal("OPEN", pool:submit(string.upper, "open"):get())
  end)

  it("gives back its threads", function()
    quietly("", [[
      local function threads() return tonumber(support.read("/proc/self/status"):match("Threads:%s*(%d+)")) end
      luapool.single():submit(os.time):get()
      local before = threads()
      for _ = 1, 20 do luapool.fixed(2, { time_limit = 3600 }):submit(os.time):get() end
      collectgarbage()
      support.eventually(function() return threads() < before end, "the threads to end")
    ]])
  end)
end)

describe("a pool made inside a task", function()
  for _, reset in ipairs { "rollback", "fresh" } do
    it("finishes its tasks and terminates when the task drops it, under reset = " .. reset, function()
      local outer <close>, events = luapool.single { reset = reset }, luapool.channel()
      outer:submit(function()
        local inner = luapool.single { terminated = function() events:send("terminated") end }
        inner:execute(stop.call, events, "send", "ran")
      end):get(PATIENCE)
      assert.same({ true, "ran" }, { events:receive(PATIENCE) })
      assert.same({ true, "terminated" }, { events:receive(PATIENCE) })
    end)
  end

  it("can be returned, and is closed with the worker's state", function()
    local outer = luapool.single()
    local inner = outer:submit(luapool.single):get()
    assert.equal("INNER", inner:submit(string.upper, "inner"):get())
    outer:close()
    assert.equal("terminated", inner:state())
  end)

  it("is waited for when the script ends", function()
    quietly("inner\n", [[
      local outer = luapool.single()
      outer:execute(function()
        luapool.single():execute(function()
          support.eventually(function() return outer:state() ~= "running" end)
          print("inner")
        end)
      end)
    ]])
  end)

  it("is stopped with the task, if that holds it in a <close> variable", function()
    local result = stop.script [[
      local outer <close> = luapool.single()
      local future = stop.start(outer, function(ready)
        local inner <close> = luapool.single { name = "inner" }
        local child = inner:submit(stop.spin)
        return ready(), child:get()
      end)
      future:cancel()
      print(future:stopped())
    ]]
    stop.mentions(stop.exited(result, 0, "true\n").stderr, "inner: cancelled 1 task")
  end)

  it("is stopped by the outer pool's shutdown_now", function()
    local result = stop.script [[
      local outer = luapool.single()
      outer:submit(function() luapool.single { name = "inner" }:execute(stop.spin) end):get()
      outer:shutdown_now()
      print(outer:await_termination())
    ]]
    stop.mentions(stop.exited(result, 0, "true\n").stderr, "inner: cancelled 1 task")
  end)
end)
