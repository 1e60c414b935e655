local luapool = require "luapool"
local probe = require "stop_probe"
local stop = require "spec.support.stop"
local support = require "spec.support"

local PATIENCE = support.PATIENCE

-- Cancels `task(ready, note)`, and gives what it noted. A run in which the machine used up the grace is repeated.
local function notes_after_cancel(task, options)
  for _ = 1, 20 do
    local notes = luapool.channel()
    local function note(value) notes:send(value) end
    local pool, _ <close> = stop.pool(options and options(note))
    local future = stop.start(pool, task, note)
    local start = luapool.now()
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
    if luapool.now() - start < stop.GRACE then
      local list = {}
      for i = 1, #notes do list[i] = select(2, notes:receive()) end
      return list
    end
  end
  error("the task never stopped within its grace")
end

describe("an interrupted task", function()
  for name, block in pairs { spin = stop.spin, wait = function() luapool.sleep(math.huge) end } do
    it("runs its __close handlers after a " .. name .. ", innermost first, with the error", function()
      assert.same({ "inner cancelled", "outer cancelled", true }, notes_after_cancel(function(ready, note)
        local _ <close> = stop.on_close(function() note(luapool.cancelled()) end)
        local _ <close> = stop.on_close(function(_, err) note("outer " .. err.kind) end)
        coroutine.wrap(function()
          local _ <close> = stop.on_close(function(_, err) note("inner " .. err.kind) end)
          ready()
          block()
        end)()
      end))
    end)
  end

  it("may sleep, make system calls and run a command while it cleans up", function()
    assert.same({ true, "tidied" }, notes_after_cancel(function(ready, note)
      local _ <close> = stop.on_close(function()
        luapool.sleep(0.015)
        note(probe.nap(0.03))
        local pipe <close> = io.popen("echo tidied")
        note(pipe:read("l"))
      end)
      ready()
      stop.spin()
    end))
  end)

  it("can catch the error once, and finish by itself", function()
    assert.same({ "cancelled", 5050 }, notes_after_cancel(function(ready, note)
      note(select(2, pcall(function() return ready(), stop.spin() end)).kind)
      local sum = 0
      for i = 1, 100 do sum = sum + i end
      note(sum)
    end))
  end)

  it("does not run its xpcall handler for the interrupt", function()
    assert.same({ "cancelled" }, notes_after_cancel(function(ready, note)
      note(select(2, xpcall(function() return ready(), stop.spin() end, function() note("handler") end)).kind)
    end))
  end)

  it("has its finalizers and the after hook run before it counts as stopped", function()
    assert.same({ "after cancelled", "finalized" }, notes_after_cancel(function(ready, note)
      rawset(_G, "resource", setmetatable({}, { __gc = function() note("finalized") end }))
      ready()
      stop.spin()
    end, function(note)
      return { max = 1, after = function(_, err) note("after " .. err.kind) end }
    end))
  end)

  it("has a file that it left open flushed", function()
    local folder <close> = support.folder()
    local path = folder.path .. "/partial"
    notes_after_cancel(function(ready)
      assert(io.open(path, "w")):write("so far")
      ready()
      stop.spin()
    end)
    assert.equal("so far", support.read(path))
  end)

  it("gets the whole grace before it is forced", function()
    local pool, _ <close> = stop.pool()
    local future = stop.start(pool, function(ready)
      local _ <close> = stop.on_close(function() luapool.sleep(math.huge) end)
      ready()
      stop.spin()
    end)
    local start = luapool.now()
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
    assert.is_true(luapool.now() - start >= stop.GRACE)
  end)
end)

describe("an interrupt", function()
  it("and its EINTR never reach the next task", function()
    local pool, _ <close> = stop.pool()
    local function bystander()
      return probe.nap(0.0002) and coroutine.wrap(probe.nap)(0) and not debug.gethook() and not luapool.cancelled()
    end
    for round = 1, 300 do
      -- The victim ends by itself, at about the moment when it is stopped.
      local victim = round % 2 == 0 and pool:submit({ time_limit = 1e-4 }, probe.nap, round % 20 * 1e-5)
        or stop.start(pool, function(ready) return ready(), probe.nap(round % 20 * 1e-5) end)
      local following = pool:submit(bystander)
      if round % 2 == 1 then victim:cancel() end
      assert.is_true(following:get(PATIENCE))
      victim:try()
    end
  end)

  it("is not sent again once its task has stopped", function()
    local pool, _ <close> = stop.pool()
    local victim = stop.start(pool, function(ready)
      while true do pcall(function() return ready(), luapool.sleep(math.huge) end) end
    end)
    local following = pool:submit(probe.nap, 0.05)
    victim:cancel()
    assert.is_true(following:get(PATIENCE))
  end)

  it("disturbs neither another worker nor the caller", function()
    local pool, _ <close> = stop.pool { max = 2 }
    local napping = stop.start(pool, function(ready) return ready(), probe.nap(0.06) end)
    local victim = pool:submit({ time_limit = 0.01 }, probe.nap, 3600)
    assert.is_true(probe.nap(0.05))
    assert.same({ true, "expired" }, { select(2, napping:get()), stop.failure(victim).kind })
  end)

  it("leaves no hook in a coroutine that outlives the task", function()
    local pool, _ <close> = stop.pool { max = 1, reset = "none" }
    local victim = stop.start(pool, function(ready)
      rawset(_G, "counter", coroutine.wrap(function()
        pcall(function() return ready(), stop.spin() end)
        for i = 1, math.huge do coroutine.yield(i) end
      end))
      rawget(_G, "counter")()
    end)
    victim:cancel()
    assert.equal(2, pool:submit(function() return rawget(_G, "counter")() end):get(PATIENCE))
  end)

  it("reaches the main thread after C has resumed a coroutine that resumed another", function()
    local pool, _ <close> = stop.pool()
    local future = stop.start(pool, function(ready)
      require("cqueues").new():wrap(function() coroutine.wrap(os.time)() end):loop()
      collectgarbage()
      collectgarbage()
      ready()
      while true do os.time() end
    end)
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
  end)
end)

describe("a task that nothing interrupts", function()
  it("runs with no hook, even under a time_limit", function()
    local pool <close> = luapool.single { time_limit = 3600 }
    assert.is_nil((pool:submit(function() return debug.gethook() or coroutine.wrap(debug.gethook)() end):get()))
  end)
end)

describe("a task's child process", function()
  local MASK = "exec grep SigBlk /proc/self/status"

  it("has no signal blocked, from io.popen or os.execute", function()
    local pool <close>, folder = luapool.single(), support.folder()
    local _ <close> = folder
    local path = folder.path .. "/mask"
    assert.matches("^SigBlk:%s+0+\n$", pool:submit(function() return io.popen(MASK):read("a") end):get())
    assert.is_true((pool:submit(function() return os.execute(MASK .. " >" .. support.quote(path)) end):get()))
    assert.matches("^SigBlk:%s+0+\n$", support.read(path))
  end)

  it("reports its end as in plain Lua", function()
    local pool <close> = luapool.single()
    local function ends(command)
      return { table.pack(os.execute(command)), table.pack(io.popen(command):close()), os.execute() }
    end
    for _, command in ipairs { "true", "exit 3", "kill -TERM $$" } do
      assert.same(ends(command), pool:submit(ends, command):get())
    end
  end)

  it("is killed with all that it started", function()
    local pool, _ <close> = stop.pool()
    local ids = luapool.channel()
    local future = pool:submit(function()
      local pipe <close> = io.popen("sh -c 'sleep 300 & echo $!; wait' | cat")
      ids:send(pipe:read("l"))
      pipe:read("a")
    end)
    local _, id = assert(ids:receive(PATIENCE))
    future:cancel()
    support.eventually(function()
      local exists, status = pcall(support.read, "/proc/" .. id .. "/status")
      return not (exists and status) or status:find("State:%s*Z")
    end, "the grandchild to die")
    assert.is_true(future:stopped(PATIENCE))
  end)

  it("is killed and reaped when the task is interrupted", function()
    local pool, _ <close> = stop.pool()
    local ids = luapool.channel()
    local future = pool:submit(function()
      local pipe = io.popen("echo $$; exec sleep 300")
      ids:send(pipe:read("l"))
      pipe:read("a")
    end)
    local _, id = assert(ids:receive(PATIENCE))
    future:cancel()
    assert.is_true(future:stopped(PATIENCE))
    assert.is_nil((io.open("/proc/" .. id .. "/status")))
  end)

  it("is killed with hundreds of children, and with those of its other threads", function()
    local threaded = [[require("luapool").single():submit(function()
      io.popen("echo started >&2; exec sleep 300", "w"):close()
    end):get()]]
    for _, command in ipairs {
      "for i in $(seq 300); do sleep 300 & done; echo started >&2; wait",
      support.lua .. " -e " .. support.quote(threaded),
    } do
      local folder <close> = support.folder()
      local fifo = support.quote(folder.path .. "/fifo")
      assert(os.execute("mkfifo " .. fifo))
      local pool, _ <close> = stop.pool()
      local future = pool:submit(os.execute, ("exec 2>%s; %s"):format(fifo, command))
      local reader = io.popen(("timeout %d cat %s"):format(PATIENCE, fifo)) -- ends when the last writer has died
      assert.equal("started", reader:read("l"))
      future:cancel()
      reader:read("a")
      assert.is_true((reader:close()))
    end
  end)
end)
