local stop = require "spec.support.stop"

-- What a script, which has a `pool` named "jobs", writes to stderr.
local function reports(source)
  return stop.exited(stop.script('local pool = luapool.single { name = "jobs" } ' .. source), 0).stderr
end

local function count(text, pattern) return select(2, text:gsub(pattern, "")) end

describe("a failure that nobody read", function()
  local FAIL = 'local future = pool:submit({ name = "lost" }, function() error("boom") end) future:wait() '

  it("is reported when its future is collected, with the pool, the task and the traceback", function()
    local text = reports("do " .. FAIL .. [[ end
      pool:close()
      io.stderr:write("before\n")
      collectgarbage()
      io.stderr:write("after\n")
    ]])
    assert.matches("^before\nluapool: jobs: task 'lost' failed, and nobody read its future: .*boom\n"
      .. "stack traceback:\n.*after\n$", text)
  end)

  for when, ending in pairs { ["the script ends"] = "", ["os.exit is called"] = "os.exit(0)" } do
    it("is reported once when " .. when, function()
      assert.equal(1, count(reports(FAIL .. ending), "boom"))
    end)

    it("is reported once for all its followers when " .. when, function()
      local followers = "local a, b = future:next(print):next(print), future:next(print) a:wait() b:wait() "
      assert.equal(1, count(reports(FAIL .. followers .. ending), "boom"))
    end)
  end

  it("is reported if its future was dropped before the task ran", function()
    stop.mentions(reports [[
      local gate = support.occupy(pool)
      pool:submit(error, "boom")
      collectgarbage()
      gate:close()
    ]], "nobody read", "boom")
  end)

  -- At os.exit a task that never started is counted, not named.
  for ending, late in pairs { ["return"] = "'late' expired", ["os.exit(0)"] = "1 task expired" } do
    it("includes a passed limit, at " .. ending, function()
      stop.mentions(reports([[
        local slow = pool:submit({ name = "slow", time_limit = 0.01 }, stop.spin)
        slow:stopped()
        local gate, holder = support.occupy(pool)
        local late = pool:submit({ name = "late", start_within = 0.01 }, os.time)
        late:wait()
        gate:close()
        holder:wait()
      ]] .. ending), "'slow' expired", "time_limit", late)
    end)
  end

  it("is reported for execute", function()
    stop.mentions(reports 'pool:execute({ name = "fired" }, error, "boom")', "jobs: task 'fired' failed: boom")
  end)

  local readings = {
    get = "pcall(future.get, future)",
    try = "future:try()",
    status = "future:status()",
    ["a continuation's future"] = "future:next(print):try()",
    ["another task"] = "pool:submit(function() future:try() end):get()",
  }
  for _, name in ipairs(stop.names(readings)) do
    it("is not one that was read through " .. name, function() assert.equal("", reports(FAIL .. readings[name])) end)
  end

  it("is not a cancellation, or what a cancelled task raises afterwards", function()
    assert.equal("", reports [[
      stop.start(pool, function(ready)
        local _ <close> = stop.on_close(function() error("boom") end)
        return ready(), stop.spin()
      end):cancel()
    ]])
  end)
end)

describe("reported text", function()
  local CONTROLS = [["a\27[2Jb\rc\ad\127e\u{9B}f"]]
  local ESCAPED = [[a\x1B[2Jb\x0Dc\x07d\x7Fe\xC2\x9Bf]]
  local sources = {
    ["an error"] = "pool:execute(error, %s)",
    ["a task's name"] = "pool:execute({ name = %s }, error)",
    ["a pool's name"] = "luapool.single { name = %s }:execute(error)",
    ["a traceback"] = "pool:execute(load('error({})', '=' .. %s))",
    ["a warning"] = "pool:execute(function() warn('@on') warn(%s) end)",
    ["a hook's error"] = "luapool.single { after = function() error(%s) end }:execute(os.time)",
    ["abandoned work"] = "local future = pool:submit({ name = %s }, stop.spin) "
      .. "support.eventually(function() return future:status() == 'running' end) os.exit(0)",
  }
  for _, name in ipairs(stop.names(sources)) do
    it("shows the control characters of " .. name .. " as escapes", function()
      local text = reports(sources[name]:format(CONTROLS))
      stop.mentions(text, ESCAPED)
      assert.not_matches("[\0-\8\11-\31\127]", text)
    end)
  end

  it("keeps other UTF-8, tabs and percent signs", function()
    stop.mentions(reports [[pool:execute(error, "naïve\t€ %s %n")]], "naïve\t€ %s %n")
  end)

  it("does not lose what follows a zero byte", function()
    stop.mentions(reports [[pool:execute(error, "before\0after")]], [[before\x00after]])
  end)

  it("is cut, and says so, when it is very long", function()
    local text = reports [[pool:execute(error, ("\27x"):rep(100000))]]
    assert.is_true(#text < 5000)
    assert.matches("%.%.%.\n$", text)
  end)
end)
