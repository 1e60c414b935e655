local command = require "spec.support.command"
local support = require "spec.support"

-- A pool with one task running, as `future`, and another queued.
local BUSY = [[
  local function cleanup(fn) return setmetatable({}, { __close = fn }) end
  local pool, started = luapool.new { max = 1, queue = 1 }, luapool.channel()
  local future = pool:submit(function()
    local _ <close> = cleanup(function() say("task cleaned") end)
    started:send(true)
    luapool.sleep(1000)
  end)
  started:receive()
  pool:execute(say, "the queued task ran")
]]

local function interrupt(source, blocks)
  local child <close> = command.start("", source)
  child:expect("ready")
  if blocks then child:await_blocked() end
  child:signal("INT")
  return child:finish()
end

local function sorted_lines(text)
  local lines = {}
  for line in text:gmatch("[^\n]+") do lines[#lines + 1] = line end
  table.sort(lines)
  return lines
end

describe("the first Ctrl-C", function()
  local spin = "say('ready') " .. command.SPIN
  local places = {
    ["a loop"] = spin,
    ["a loop in a coroutine"] = "coroutine.wrap(function() " .. spin .. " end)()",
    ["a loop in nested coroutines that swallow errors"] = ([[while true do
      coroutine.resume(coroutine.create(function()
        while true do coroutine.resume(coroutine.create(function() %s end)) end
      end)) end]]):format(spin),
    ["a loop in a cqueues coroutine"] = "require('cqueues').new():wrap(function() " .. spin .. " end):loop()",
    ["a loop that makes coroutines"] = "say('ready') while true do coroutine.wrap(coroutine.yield)() end",
    ["a task that the script's own thread runs"] =
      "pool:configure { on_full = 'caller_runs' } pool:submit(function() " .. spin .. " end):get()",
  }
  for _, wait in ipairs {
    "future:get()", "future:stopped()", "luapool.sleep(1000)", "luapool.channel():receive()",
    "luapool.channel(0):send(1)", "pool:submit(print)", "pool:close()", "pool:await_termination()",
    "luapool.wait_any { future }", "pool:map(print, { 1 })", "coroutine.wrap(luapool.sleep)(1000)", "io.read()",
  } do
    places[wait] = "say('ready') " .. wait
  end
  for name, source in pairs(places) do
    it("ends " .. name .. ", cancels the tasks, and lets both clean up", function()
      local result = interrupt(BUSY .. "local _ <close> = cleanup(function() say('script cleaned') end) " .. source,
        name == "io.read()")
      assert.equal(130, result.status)
      assert.same({ "script cleaned", "task cleaned" }, sorted_lines(result.stdout))
    end)
  end

  for _, ending in ipairs { "return", "os.exit(0, true)" } do
    it("cancels the tasks that the closing state waits for, after " .. ending, function()
      local closing = "keep = setmetatable({}, { __gc = function() say('ready') end }) "
      local result = interrupt(BUSY .. closing .. ending, true)
      assert.same({ 130, "task cleaned\n" }, { result.status, result.stdout })
    end)
  end

  it("ends a wait in a finalizer while the state closes", function()
    local result = interrupt("keep = setmetatable({}, { __gc = function() say('ready') luapool.sleep(1000) end })")
    assert.equal(130, result.status)
  end)

  it("is not lost during os.execute", function()
    local result = command.run("", [[os.execute("kill -INT $PPID") say("went on")]] .. command.SPIN)
    assert.equal(130, result.status)
  end)

  it("says where the script was", function()
    local result = interrupt("local function crunch() " .. spin .. " end crunch()")
    command.contains(result.stderr, "interrupted!")
    command.contains(result.stderr, "crunch")
  end)

  it("can be caught; clean-up may use coroutines and new pools, and the status is still 130", function()
    local result = interrupt(BUSY .. [[local later = coroutine.wrap(function() coroutine.yield() return "resumed" end)
      later()
      pcall(function() say("ready") luapool.sleep(1000) end)
      future:stopped()
      luapool.sleep(0.01)
      print(later(), pool:state() ~= "running", future:status(), luapool.new():submit(math.abs, -1):get())
      os.exit(0, true)]])
    assert.same({ 130, "task cleaned\nresumed\ttrue\tcancelled\t1\n" }, { result.status, result.stdout })
  end)

  it("is not held up by a stuck worker", function()
    assert.equal(130, interrupt("local pool = luapool.single() " .. command.STICK .. "say('ready') stuck:get()").status)
  end)

  it("may come from timeout(1), which sends it twice", function()
    local child <close> = command.start("", BUSY .. "say('ready') future:get()",
      ("timeout --preserve-status -s INT %d"):format(support.PATIENCE))
    child:expect("ready")
    child:signal("ALRM") -- its time is up
    local result = child:finish()
    assert.same({ 130, "task cleaned\n" }, { result.status, result.stdout })
  end)
end)

describe("the second Ctrl-C", function()
  it("ends a clean-up that would never finish", function()
    local child <close> = command.start("", ([[
      local _ <close> = setmetatable({}, { __close = function() say("cleaning") %s end })
      say("ready") luapool.sleep(1000)]]):format(command.SPIN))
    child:expect("ready")
    child:signal("INT")
    child:expect("cleaning")
    child:signal("INT")
    assert.equal(2, child:finish().signal)
  end)
end)
