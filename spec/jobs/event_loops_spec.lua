-- Each case is a script of its own: a lost wake-up hangs it, and a loop's descriptors stay out of this process.
local support = require "spec.support"

-- What differs between the loops. `spawn(fn)` starts a coroutine, `pause(s)` lets one sleep, and `run()` returns once
-- `finish()` has been called. `wakes` counts the calls of poll, and `empty` those that found nothing to do.
local COMMON = [[
  local luapool = require "luapool"
  local pool <close> = luapool.fixed(2)
  local wakes, empty = 0, 0
  local function poll()
    wakes = wakes + 1
    if pool:poll() == 0 then empty = empty + 1 end
  end
]]

local LOOPS = {
  luv = [[
    local uv = require "luv"
    local watcher = uv.new_poll(pool:fd())
    watcher:start("r", poll)
    local function spawn(fn) coroutine.wrap(fn)() end
    local function pause(seconds)
      local timer, sleeper = uv.new_timer(), coroutine.running()
      timer:start(math.ceil(seconds * 1000), 0, function()
        timer:close()
        assert(coroutine.resume(sleeper))
      end)
      coroutine.yield()
    end
    local function finish() watcher:close() end
    local run = uv.run
  ]],
  cqueues = [[
    local cqueues = require "cqueues"
    local loop, finished = cqueues.new(), false
    local watcher, stop = { pollfd = pool:fd(), events = "r" }, require("cqueues.condition").new()
    loop:wrap(function()
      while not finished do
        if cqueues.poll(watcher, stop) == watcher then poll() end
      end
      cqueues.cancel(watcher.pollfd)
    end)
    local function spawn(fn) loop:wrap(fn) end
    local pause = cqueues.sleep
    local function finish()
      finished = true
      stop:signal()
    end
    local function run() assert(loop:loop()) end
  ]],
}

for name, loop in pairs(LOOPS) do
  local function prints(expected, source)
    assert.same({ status = 0, stdout = expected .. "\n", stderr = "" }, support.script(COMMON .. loop .. source))
  end

  describe("in a " .. name .. " loop", function()
    it("every callback of a burst runs, and no wake-up is in vain", function()
      prints("12502500\t0", [[
        local sum, left = 0, 5000
        spawn(function()
          for i = 1, left do
            pool:submit(math.abs, i):on_done(function(future)
              sum, left = sum + future:get(), left - 1
              if left == 0 then finish() end
            end)
            if i % 500 == 0 then pause(0) end
          end
        end)
        run()
        print(sum, empty)
      ]])
    end)

    it("no wake-up is lost when each callback submits the next task", function()
      prints("2000\t0", [[
        local count
        local function step(future)
          count = future:get()
          if count == 2000 then return finish() end
          pool:submit(function(n) return n + 1 end, count):on_done(step)
        end
        pool:submit(math.abs, 0):on_done(step)
        run()
        print(count, empty)
      ]])
    end)

    it("coroutines mix await with the loop's own waits", function()
      prints("1000\t0", [[
        local sum, left = 0, 50
        for _ = 1, left do
          spawn(function()
            for round = 1, 20 do
              local one = pool:submit(math.abs, -1):await()
              sum = sum + one
              if round % 5 == 0 then pause(0.001) end
            end
            left = left - 1
            if left == 0 then finish() end
          end)
        end
        run()
        print(sum, empty)
      ]])
    end)

    it("the loop goes on during an await, and polls once for it", function()
      prints("ticked\t1", [[
        local gate, result = luapool.channel(), nil
        spawn(function()
          result = pool:submit(function() return select(2, gate:receive()) end):await()
          finish()
        end)
        spawn(function()
          for _ = 1, 10 do pause(0.005) end
          gate:send("ticked")
        end)
        run()
        print(result, wakes)
      ]])
    end)

    it("a time limit reaches the awaiting coroutine", function()
      prints("false\texpired", [[
        spawn(function()
          local future = pool:submit({ time_limit = 0.02 }, function() repeat until false end)
          local ok, err = pcall(future.await, future)
          print(ok, err.kind)
          finish()
        end)
        run()
      ]])
    end)
  end)
end
