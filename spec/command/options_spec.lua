local command = require "spec.support.command"
local luapool = require "luapool"
local support = require "spec.support"

describe("the command's options", function()
  it("--workers sizes only the pools that give no size", function()
    for _, options in ipairs { "--workers 7", "--workers=7", "--workers 2 --workers 7" } do
      assert.equal("7\t7\t3\t9\t1\n", command.run(options, [[local stats = luapool.new():stats()
        print(stats.core, stats.max, luapool.new { max = 3 }:stats().max, luapool.new { core = 9 }:stats().max,
          luapool.single():stats().max)]]).stdout)
    end
  end)

  it("--time-limit expires a task, unless it or its pool has another limit", function()
    local result = command.run("--time-limit=0.02", [[
      local _, err = luapool.new():submit(function() while true do end end):try()
      print(err.kind, err.limit)
      print(luapool.new():submit({ time_limit = 60 }, luapool.sleep, 0.06):try())
      print(luapool.new { time_limit = math.huge }:submit(luapool.sleep, 0.06):try())]])
    assert.same({ status = 0, stdout = "expired\ttime_limit\ntrue\ntrue\n", stderr = "" }, result)
  end)

  it("--help names every option, and runs nothing", function()
    local result = command.run("--help", "error('ran')")
    assert.same({ 0, "" }, { result.status, result.stderr })
    for option in ("--workers --time-limit --stats --trace --version --help -e -l -E -W"):gmatch("%S+") do
      command.contains(result.stdout, " " .. option .. " ")
    end
  end)

  it("--version prints the version, and does not read stdin", function()
    local result = support.shell("echo 'error(1)' | " .. command.word .. " --version")
    assert.equal(0, result.status)
    assert.equal(luapool._VERSION, result.stdout:match("^luapool (%S+) %(Lua 5%.4%.%d+%)\n$"))
  end)

  local mistakes = {
    ["--workers"] = "--workers needs a number", ["--workers= x"] = "--workers needs a number",
    ["--time-limit"] = "--time-limit needs a number of seconds", ["--trace"] = "--trace needs a file's name",
    ["--trace --stats x"] = "--trace needs a file's name", ["--stats=yes x"] = "--stats takes no value",
    ["-e"] = "-e needs Lua code", ["-l"] = "-l needs a module's name", ["-i"] = "there is no interactive mode",
    ["--worker 2 x"] = "unknown option '--worker'", ["--workers2 x"] = "unknown option '--workers2'",
    ["-x"] = "unknown option '-x'", ["\"$(printf -- '--\\033c')\""] = "unknown option '--\\x1Bc'",
  }
  for _, value in ipairs { "0", "-1", "1.5", "2x", "many", "4294967297", "99999999999999999999" } do
    mistakes["--workers " .. value] = ("--workers needs a whole number from 1 to")
  end
  for _, value in ipairs { "0", "-1", "nan", "5s", "soon" } do
    mistakes["--time-limit " .. value] = ("--time-limit needs a number of seconds above 0, not '%s'"):format(value)
  end
  for words, message in pairs(mistakes) do
    it("refuse " .. words, function()
      local result = support.shell(command.word .. " -e 'print(1)' " .. words)
      assert.same({ 2, "" }, { result.status, result.stdout })
      command.contains(result.stderr, message)
      command.contains(result.stderr, "luapool --help")
    end)
  end

  it("need a script when stdin is a terminal", function()
    local result = command.on_terminal(command.word)
    assert.equal(2, result.status)
    command.contains(result.stdout, "no script was given")
  end)
end)
