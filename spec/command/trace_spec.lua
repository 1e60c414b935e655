local command = require "spec.support.command"
local support = require "spec.support"

local function traced(source, prefix)
  local folder <close> = support.folder()
  local path = folder:write("trace.json", ("what the file held before"):rep(1000))
  local result = support.shell((prefix or "") .. command.line("--trace " .. support.quote(path), source))
  return command.read_trace(path), result
end

local function tasks(count)
  return ("local pool = luapool.fixed(2) for _ = 1, %d do pool:submit(math.abs, 1):get() end "):format(count)
end

describe("--trace", function()
  it("has an event for each run, on a named track of its pool", function()
    local trace, result = traced([[local pool, meeting = luapool.fixed(2, { name = "pair" }), luapool.channel(0)
      luapool.wait_all {
        pool:submit({ name = "send" }, function() meeting:send(1) luapool.sleep(0.01) end),
        pool:submit({ name = "receive" }, function() meeting:receive() end) }
      luapool.single { name = "other" }:submit(function() error("x") end):try()]])
    assert.same({ status = 0, stdout = "", stderr = "" }, result)
    local runs = {}
    for _, run in ipairs(trace.runs) do runs[run.name] = run end
    local send, receive, failed = runs.send, runs.receive, runs["(command line):5"]
    assert.equal(3, #trace.runs)
    assert.same({ "pair", "worker 1", "done" }, { send.pool, send.track, send.args.status })
    assert.same({ "pair", "worker 2", "done" }, { receive.pool, receive.track, receive.args.status })
    assert.same({ "other", "worker 1", "failed" }, { failed.pool, failed.track, failed.args.status })
    assert.is_true(send.dur >= 9900 and receive.ts < send.ts + send.dur and send.ts + send.dur <= failed.ts)
  end)

  it("follows the queue's depth, and has a track for the caller", function()
    local trace = traced([[local pool, gate = luapool.single { queue = 3, on_full = "caller_runs" }, luapool.channel()
      pool:execute(function() gate:receive() end)
      for _ = 1, 4 do pool:execute(math.abs, 1) end
      gate:close()]])
    local depths = {}
    for i, event in ipairs(trace.depths) do depths[i] = event.args.queued end
    assert.same({ 3, 2, 1, 0 }, depths)
    assert.same({ "caller", "worker 1" }, { trace.runs[1].track, trace.runs[2].track })
  end)

  it("loses nothing from several workers at once, and their runs do not overlap on a track", function()
    local trace = traced([[local pool = luapool.fixed(4)
      for i = 1, 5000 do pool:execute({ name = "t" .. i }, math.abs, 1) end]])
    local names, ends = {}, {}
    for _, run in ipairs(trace.runs) do
      assert(not names[run.name] and run.ts >= (ends[run.track] or 0) - 0.001, run.name)
      names[run.name], ends[run.track] = true, run.ts + run.dur
    end
    assert.equal(5000, #trace.runs)
  end)

  it("is valid whatever bytes are in names", function()
    local trace = traced([[local pool = luapool.single { name = ("\1"):rep(1024) }
      local function run(name) pool:submit({ name = name }, math.abs, 1):get() end
      for byte = 1, 255 do run(string.char(byte)) end
      run("é€😀") run("\xED\xA0\x80") run("\xC0\x80") run("\xF4\x90\x80\x80") run("a\xE2\x82")
      for _ = 1, 50 do run(("\255"):rep(1024)) end]])
    for byte = 1, 255 do assert.equal(byte < 128 and string.char(byte) or "\u{FFFD}", trace.runs[byte].name) end
    assert.same({ "é€😀", ("\1"):rep(1024) }, { trace.runs[256].name, trace.runs[256].pool })
    assert.equal(310, #trace.runs)
  end)

  for name, ending in pairs {
    ["an error"] = "error()", ["os.exit"] = "os.exit(4)", ["os.exit that closes the state"] = "os.exit(0, true)",
    ["a stuck worker"] = command.STICK .. "stuck:cancel()",
  } do
    it("is complete after " .. name, function() assert.equal(3, #traced(tasks(3) .. ending).runs) end)
  end

  it("is valid after os.exit while tasks keep ending", function()
    local trace = traced(tasks(3) .. "for _ = 1, 3000 do pool:execute(math.abs, 1) end os.exit()")
    assert.is_true(#trace.runs >= 3)
  end)

  it("is valid when nothing ran", function() assert.same({}, traced("x =").runs) end)

  for name, signals in pairs { ["Ctrl-C"] = { "INT" }, ["a second Ctrl-C"] = { "INT", "INT" }, SIGTERM = { "TERM" } } do
    it("is complete after " .. name, function()
      local child <close> = command.start("--trace=trace.json",
        tasks(3) .. ("pcall(function() say('ready') luapool.sleep(1000) end) "):rep(#signals))
      for _, signal in ipairs(signals) do
        child:expect("ready")
        child:signal(signal)
      end
      assert.not_equal(0, child:finish().status)
      assert.equal(3, #command.read_trace(child.folder.path .. "/trace.json").runs)
    end)
  end

  it("is written as the script runs, and so is valid after SIGKILL", function()
    local child <close> = command.start("--trace trace.json", tasks(2000) .. "say('ready') luapool.sleep(1000)")
    child:expect("ready")
    child:signal("KILL")
    child:finish()
    assert.is_true(#command.read_trace(child.folder.path .. "/trace.json").runs > 500)
  end)

  it("can go to a pipe", function()
    local folder <close> = support.folder()
    local result = support.shell(command.line("--trace /dev/stdout", tasks(2000)) .. " | cat")
    assert.equal(2000, #command.read_trace(folder:write("trace.json", result.stdout)).runs)
  end)

  it("refuses a file that cannot be written, before the script runs", function()
    local folder <close> = support.folder()
    for _, path in ipairs { folder.path, folder.path .. "/absent/trace.json", "/dev/full" } do
      local result = command.run("--trace " .. support.quote(path), "say('ran')")
      assert.same({ 1, "" }, { result.status, result.stdout })
      command.contains(result.stderr, "cannot write the trace to '" .. path .. "': ")
    end
  end)

  it("does not overwrite a script", function()
    local folder <close> = support.folder()
    for name, words in pairs { ["job.lua"] = "job.lua input", job = "./job job" } do
      local path = folder:write(name, "return")
      local result = support.shell(("cd %s && %s --trace %s"):format(support.quote(folder.path), command.word, words))
      assert.same({ 2, "return" }, { result.status, support.read(path) })
    end
  end)

  it("reports a write that fails, lets the script finish, and leaves a valid file", function()
    local trace, result = traced(tasks(5000) .. "say('finished')", "ulimit -f 300; ")
    assert.same({ 1, "finished\n" }, { result.status, result.stdout })
    command.contains(result.stderr, "File too large")
    assert.is_true(#trace.runs > 0 and #trace.runs < 5000)
  end)

  it("reports a pipe that nobody reads any more", function()
    local line = command.line("--trace /dev/stdout", tasks(3000))
    local result = support.shell(("{ %s; echo $? >&2; } | head -c 1"):format(line))
    assert.matches("Broken pipe\n1\n$", result.stderr)
  end)
end)
