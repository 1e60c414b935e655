-- How a <close> scope is left decides whether its pool's tasks finish.
local pools = require "spec.support.pools"

-- The pool's one task waits for the shutdown, and tells on stdout if it may finish.
local PRELUDE = [[
  local function open()
    local pool = luapool.single { name = "work" }
    pool:submit(function()
      support.eventually(function() return pool:state() ~= "running" end)
      if pool:state() == "shutdown" then io.write("finished") else pools.forever() end
    end)
    return pool
  end
  local function scope(leave, ...)
    local pool <close> = open()
    leave(...)
  end
]]

describe("a pool's scope", function()
  for name, source in pairs {
    ["its end"] = "pcall(scope, pools.noop)",
    ["break"] = "while true do local pool <close> = open() break end",
    ["return"] = "pcall(function() local pool <close> = open() return tostring(1) end)",
    ["goto"] = "do local pool <close> = open() goto out end ::out::",
    ["the end of a loop that it closes"] = "for _ in next, {}, nil, open() do end",
    ["the end of the script"] = "local pool <close> = open()",
    ["os.exit that closes the state"] = "scope(os.exit, 0, true)",
    ["the end of a coroutine"] = "local resume = coroutine.wrap(scope) resume(coroutine.yield) resume()",
    ["coroutine.close"] = "local c = coroutine.create(scope) coroutine.resume(c, coroutine.yield) coroutine.close(c)",
    ["the end of a task"] = "luapool.single():submit(scope, pools.noop):get()",
    ["its end, after an error was caught in it"] = "scope(pcall, error)",
    ["its end, in the handler of another's error"] = [[pcall(function()
      local _ <close> = setmetatable({}, { __close = function() scope(pools.noop) end })
      error()
    end)]],
  } do
    it("lets the tasks finish when it is left by " .. name, function()
      assert.same({ "", "finished" }, { pools.script(PRELUDE .. source) })
    end)
  end

  for name, source in pairs {
    ["pcall"] = "pcall(scope, error)",
    ["xpcall, whose handler drops the message"] = "xpcall(scope, pools.noop, error, 'dropped')",
    ["pcall in a coroutine"] = "coroutine.wrap(pcall)(scope, error)",
    ["pcall, after a yield"] = [[local resume = coroutine.wrap(pcall)
      resume(scope, function() coroutine.yield() error() end) resume()]],
    ["a task's future"] = "luapool.single():submit(scope, error):try()",
  } do
    it("cancels the tasks when it is left by a nil error that goes to " .. name, function()
      assert.same({ "luapool: work: cancelled 1 task because an error left the pool's scope\n", "" },
        { pools.script(PRELUDE .. source) })
    end)
  end
end)
