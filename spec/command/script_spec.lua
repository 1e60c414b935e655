local command = require "spec.support.command"
local support = require "spec.support"

-- Runs `line` in a folder with those files, once with each program as $RUN. Both must do the same.
local function as_lua_does(line, files)
  local folder <close> = support.folder()
  for name, text in pairs(files or {}) do folder:write(name, text) end
  local function run(program)
    local result = support.shell(("cd %s && RUN=%s && %s"):format(support.quote(folder.path), program, line))
    result.stderr = result.stderr:gsub("^%S*lua5%.4: ", "luapool: ")
    return result
  end
  local result = run(command.word)
  assert.same(run(support.lua), result)
  return result
end

local function script_as_lua_does(source) return as_lua_does('"$RUN" job.lua', { ["job.lua"] = source }) end

describe("the command runs a script as lua5.4 does:", function()
  it("with its arguments in `arg` and `...`, options of its own included", function()
    local result = as_lua_does([["$RUN" -W -e 'x = 1' job.lua a '' 'b c' --stats -e]],
      { ["job.lua"] = "print(#arg, table.concat(arg, '|', -3), select('#', ...), ...)" })
    assert.equal("5\t-W|-e|x = 1|job.lua|a||b c|--stats|-e\t5\ta\t\tb c\t--stats\t-e\n", result.stdout)
  end)

  it("with the command and its long options at negative indices", function()
    local result = support.shell("echo 'print(table.concat(arg, \"|\", -3))' | " .. command.word .. " --workers 2 - a")
    assert.equal(command.path .. "|--workers|2|-|a\n", result.stdout)
  end)

  it("with `...` taken from `arg` as earlier code left it", function()
    local files = { ["job.lua"] = "print(...)" }
    assert.equal("new\n", as_lua_does([["$RUN" -e 'arg[1] = "new"' job.lua old]], files).stdout)
    assert.equal(1, as_lua_does([["$RUN" -e 'arg = nil' job.lua]], files).status)
  end)

  it("past a byte order mark and a shebang, counting CRLF lines", function()
    local result = script_as_lua_does("\xEF\xBB\xBF#!/usr/bin/env luapool\r\nprint(#[[a\r\nb]])\r\nerror('here')\r\n")
    assert.equal("3\n", result.stdout)
    command.contains(result.stderr, "job.lua:4: here")
  end)

  it("as the interpreter of an executable file", function()
    local folder <close> = support.folder()
    local job = support.quote(folder:write("job", "#!/usr/bin/env luapool\nprint(require('luapool')._VERSION, ...)"))
    local result = support.shell(("chmod +x %s && PATH=%s:$PATH %s a"):format(job, support.quote(support.build), job))
    assert.equal(require("luapool")._VERSION .. "\ta\n", result.stdout)
  end)

  it("precompiled", function()
    assert.equal("a\n", as_lua_does('"$RUN" job.luac a', { ["job.luac"] = string.dump(load("print(...)")) }).stdout)
  end)

  it("from -e, in order, joined to the option or not, and leaving stdin alone", function()
    assert.equal("1\tdata\t3\n", as_lua_does([[echo data | "$RUN" -ex=1 -e 'print(x, io.read(), #arg)']]).stdout)
  end)

  it("from stdin, with - or with no script", function()
    assert.equal("-\ta\n", as_lua_does([[echo 'print(arg[0], ...)' | "$RUN" - a]]).stdout)
    assert.equal("0\n", as_lua_does([[echo 'print(select("#", ...))' | "$RUN" -W]]).stdout)
  end)

  it("from a file that looks like an option, after --", function()
    local files = { ["-"] = "print('dash')", ["--stats"] = "print('stats')" }
    assert.equal("dash\nstats\n", as_lua_does('"$RUN" -- - && "$RUN" -- --stats', files).stdout)
  end)

  it("after LUA_INIT_5_4 or else LUA_INIT, unless -E is given", function()
    local result = as_lua_does([[export LUA_INIT=@init.lua; "$RUN" -e 'print(x)'
      LUA_INIT_5_4='x = #arg' "$RUN" -e 'print(x)'; LUA_PATH=odd "$RUN" -E -e 'print(x, package.path == "odd")'
      LUA_INIT='error("early")' "$RUN" -e 'print("not reached")']], { ["init.lua"] = "x = 'file'" })
    assert.same({ 1, "file\n2\nnil\tfalse\n" }, { result.status, result.stdout })
  end)

  it("with modules from -l, and warnings after -W", function()
    local result = as_lua_does([["$RUN" -l m -lother=m -e 'warn("no")' -W -e 'warn("yes") print(m, other)']],
      { ["m.lua"] = "return 7" })
    assert.same({ "7\t7\n", "Lua warning: yes\n" }, { result.stdout, result.stderr })
  end)

  it("with C modules, in the script and in its tasks", function()
    assert.equal("[1]\t[2]\n", script_as_lua_does([[local cjson = require "cjson"
      print(cjson.encode { 1 }, require("luapool").new():submit(cjson.encode, { 2 }):get())]]).stdout)
  end)

  it("with the same globals and collector mode", function()
    command.contains(script_as_lua_does([[local names = {}
      for name in pairs(_G) do names[#names + 1] = name end
      table.sort(names)
      print(collectgarbage("incremental"), table.concat(names, " "))]]).stdout, "generational\t_G _VERSION arg")
  end)

  it("with the same results from child processes", function()
    assert.equal("true\nnil\texit\t3\nnil\tsignal\t9\nflushed\n", script_as_lua_does([[
      print(os.execute()) print(os.execute("exit 3")) print(os.execute("kill -9 $$"))
      local file = io.open("data", "w") file:write("flushed")
      print(io.popen("cat data"):read("a"))]]).stdout)
  end)

  it("with many coroutines among blocks of every size", function()
    assert.equal("20000\n", script_as_lua_does([[local count, kept = 0, {}
      for i = 1, 20000 do
        kept[i % 97] = { ("x"):rep(i % 300), coroutine.wrap(function(...) return #{ ... } end),
          table.unpack({}, 1, i % 20) }
        table.insert(kept[i % 97], 1)
        count = count + kept[i % 97][2](i)
      end
      print(count)]]).stdout)
  end)

  for source, status in pairs {
    ["return 5"] = 0, ["os.exit()"] = 0, ["os.exit(false)"] = 1, ["os.exit(7)"] = 7, ["os.exit(3, true)"] = 3,
    ["x ="] = 1, ["error()"] = 1, ["error(42)"] = 1, ["error({})"] = 1, ["local t t.x = 1"] = 1,
    ["error(setmetatable({}, { __tostring = function() return 'mine' end }))"] = 1,
    ["error(setmetatable({}, { __tostring = function() return {} end }))"] = 1,
    ["error(('long'):rep(5000))"] = 1, ["coroutine.wrap(error)('inside')"] = 1,
  } do
    it("with the same output, finalizers and status for " .. source, function()
      local finalizer = "io.write('out') keep = setmetatable({}, { __gc = function() print('gc') end })\n"
      assert.equal(status, script_as_lua_does(finalizer .. source).status)
    end)
  end

  it("with the same error for a missing script or module", function()
    command.contains(as_lua_does('"$RUN" absent.lua').stderr, "cannot open absent.lua")
    command.contains(as_lua_does('LUA_CPATH_5_4=./?.so "$RUN" -l absent -e ""').stderr, "module 'absent' not found")
  end)
end)

describe("the command", function()
  it("has the module built in, for the script and its tasks", function()
    local result = support.shell("LUA_PATH=none LUA_CPATH=none " .. command.line("",
      [[print(luapool.single():submit(function() return require("luapool").worker_id() end):get())]]))
    assert.same({ status = 0, stdout = "1\n", stderr = "" }, result)
  end)

  it("shows the controls in an error as text", function()
    command.contains(command.run("", [[error("a\27[2J\r\u{9B}\255 é\n\tb", 0)]]).stderr,
      "luapool: a\\x1B[2J\\x0D\\xC2\\x9B\\xFF é\n\tb\n")
  end)
end)
