local command = require "spec.support.command"

local UNITS = { us = 1e-6, ms = 1e-3, s = 1 }

local function times(line)
  local found = {}
  for amount, unit in line:gmatch("([%d.]+) (%a+)") do found[#found + 1] = tonumber(amount) * UNITS[unit] end
  return found
end

-- The names and seconds under "slowest", in a report of one pool.
local function slowest(report)
  local names, seconds = {}, {}
  for time, name in assert(report:match("slowest(.*)")):gmatch(" +([%d.]+ %a+)  ([^\n]*)\n") do
    names[#names + 1], seconds[#seconds + 1] = name, times(time)[1]
  end
  return names, seconds
end

describe("--stats", function()
  it("prints each pool's counts and timings on stderr, in order of creation", function()
    local result = command.run("--stats", [[
      local first = luapool.new { name = "first", max = 1, on_full = "discard" }
      local idle = luapool.fixed(3, { name = "idle" })
      idle:close()
      for _ = 1, 4 do first:submit(luapool.sleep, 0.01):get() end
      first:submit(error, "x"):try()
      first:submit({ time_limit = 0.01 }, luapool.sleep, 1000):try()
      local delayed = first:submit({ delay = 1000 }, print)
      first:shutdown()
      first:submit(print)
      delayed:cancel()]])
    assert.same({ 0, "" }, { result.status, result.stdout })
    command.contains(result.stderr,
      "first: 1 of 1 worker used\n  submitted 8  done 4  failed 1  cancelled 1  rejected 1  expired 1\n")
    assert.matches("\nidle: 0 of 3 workers used\n  submitted 0  done 0  failed 0\n$", result.stderr)
    assert.matches("p50 +p99 +max\n", result.stderr)
    assert.equal(3, #times(result.stderr:match("\n  wait([^\n]*)")))
    local p50, p99, max = table.unpack(times(result.stderr:match("\n  run([^\n]*)")))
    assert.is_true(0.009 <= p50 and p50 <= p99 and p99 <= max)
  end)

  it("lists the five slowest names, each once, among thousands", function()
    local names, seconds = slowest(command.run("--stats", [[local pool = luapool.single()
      local function run(name, seconds) pool:submit({ name = name }, luapool.sleep, seconds):get() end
      run("slow", 0)
      local longest = 0
      for i = 1, 2000 do
        local start = luapool.now()
        run("quick " .. i, 0)
        longest = math.max(longest, luapool.now() - start)
      end
      run("slow", longest + 0.01) run("slow", longest + 0.02) run("slow", 0)]]).stderr)
    assert.equal(5, #names)
    assert.equal("slow", names[1])
    assert.is_true(seconds[1] >= 0.02)
    for i = 2, 5 do
      assert.matches("^quick %d+$", names[i])
      assert.is_true(seconds[i] <= seconds[i - 1])
    end
  end)

  it("does not charge a task for its worker's init", function()
    local report = command.run("--stats",
      "luapool.single { init = function() luapool.sleep(0.2) end }:submit(math.abs, 1):get()").stderr
    local _, seconds = slowest(report)
    assert.is_true(seconds[1] < times(report:match("\n  run([^\n]*)"))[3] + 0.19, report)
  end)

  it("shows names as text, cuts long ones between characters, and marks a run that failed", function()
    local report = command.run("--stats", [[local pool = luapool.single { name = "a\27[2J\n" }
      pool:submit({ name = "%s\7\255\u{9B}é" }, error):try()
      pool:submit({ name = "x" .. ("é"):rep(500) }, math.abs, 1):get()]]).stderr
    command.contains(report, "\na\\x1B[2J\\x0A: 1 of")
    command.contains(report, "  %s\\x07\\xFF\\xC2\\x9Bé (failed)\n")
    command.contains(report, "  x" .. ("é"):rep(99) .. "...\n")
  end)

  it("covers a pool that a task made, and two pools of one name", function()
    local report = command.run("--stats", [[luapool.single { name = "twin" }:submit(function()
        local inner <close> = luapool.single { name = "twin" }
        inner:execute(math.abs, 1) inner:execute(math.abs, 2)
      end):get()]]).stderr
    assert.matches("twin:[^\n]*\n  submitted 1 .*twin:[^\n]*\n  submitted 2 ", report)
  end)

  it("sums up the pools after the 64th", function()
    local report = command.run("--stats", [[for _ = 1, 70 do
      local pool <close> = luapool.single() pool:execute(math.abs, 1) end]]).stderr
    assert.equal(64, select(2, report:gsub("worker used", "")))
    command.contains(report, "\n6 more pools\n  submitted 6  done 6  failed 0\n  slowest")
  end)

  it("is printed after os.exit, an error or Ctrl-C, with what was left over", function()
    local pool = "local pool = luapool.single() pool:execute({ delay = 1000 }, print) "
    command.contains(command.run("--stats", pool .. "os.exit(3)").stderr, "failed 0  unfinished 1\n")
    command.contains(command.run("--stats", pool .. command.STICK .. "error()").stderr, "cancelled 2  stuck 1\n")
    local child <close> = command.start("--stats", pool .. "say('ready') luapool.sleep(1000)")
    child:expect("ready")
    child:signal("INT")
    command.contains(child:finish().stderr, "failed 0  cancelled 1\n")
  end)

  it("fits a terminal of 40 columns", function()
    local screen = command.on_terminal(command.line("--stats", [[local pool = luapool.single()
      pool:submit({ name = "short" }, math.abs, 1):get()
      pool:submit({ delay = 1000 }, print):cancel()]]), 40).stdout
    command.contains(screen, "cancelled 1")
    for line in screen:gmatch("[^\n]+") do assert.is_true(#line <= 40, line) end
  end)

  it("says when there was no pool", function()
    assert.same({ status = 0, stdout = "", stderr = "luapool: no stats: the script made no pool\n" },
      command.run("--stats", ""))
  end)
end)
