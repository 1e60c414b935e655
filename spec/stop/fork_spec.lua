local stop = require "spec.support.stop"
local support = require "spec.support"

-- Forks a script that has a busy `pool`, a `finished`, a `running` and a `queued` future, and runs `child` in the
-- child. Gives what that printed. The child must exit quietly, and the parent's pool carry on.
local function in_forked_child(child)
  local result = stop.script([[
    local pool = luapool.single { time_limit = 3600, terminated = function() print("parent terminated") end }
    local finished = pool:submit(string.upper, "finished")
    local gate, running = support.occupy(pool)
    local queued = pool:submit(string.upper, "queued")
    queued:on_done(function() print("parent callback") end)
    stop.await_sleeping_threads() -- a sanitizer's allocator stays locked in the child if one was inside it
    local id = assert(probe.fork())
    if id == 0 then ]] .. child .. [[ return end
    local exited, how, status = probe.wait(id)
    gate:close()
    assert(exited, how .. " " .. status)
    assert(queued:get() == "QUEUED")
  ]], "ASAN_OPTIONS=detect_leaks=0") -- what the parent's threads hold has no owner in the child
  assert.equal("", stop.exited(result, 0).stderr)
  return (assert(result.stdout:match("^(.-)parent terminated\nparent callback\n$"), result.stdout))
end

describe("a forked child", function()
  local uses = {
    "pool:submit(print)", "pool:execute(print)", "pool:map(print, { 1 })", "pool:imap(print, { 1 })()",
    "pool:invoke_all { print }", "pool:invoke_any { print }", "pool:prestart()", "pool:configure { queue = 1 }",
    "pool:cancel_all()", "pool:shutdown()", "pool:shutdown_now()", "pool:await_termination()", "pool:close()",
    "pool:state()", "pool:stats()", "pool:fd()", "pool:poll()", "running:get()", "queued:try()", "queued:wait(1)",
    "running:stopped()", "running:cancel()", "queued:next(print)", "finished:next(print)", "queued:on_done(print)",
    "coroutine.wrap(queued.await)(queued)", "luapool.wait_all { queued }", "luapool.wait_any { queued }",
    "luapool.as_completed { queued }()",
  }

  it("gets an error from every use of an inherited pool or unsettled future", function()
    local child, expected = {}, {}
    for i, use in ipairs(uses) do
      child[i] = ("print(%q, (tostring(select(2, pcall(function() %s end))):match('forked child')))"):format(use, use)
      expected[i] = use .. "\tforked child\n"
    end
    assert.equal(table.concat(expected), in_forked_child(table.concat(child, "\n")))
  end)

  it("can read a result that was there before the fork", function()
    assert.equal("FINISHED\n", in_forked_child "print(finished:get())")
  end)

  local endings = {
    ["the end of the script"] = "",
    ["os.exit"] = "os.exit(0)",
    ["a collection"] = "pool, finished, running, queued, gate = nil collectgarbage() collectgarbage()",
  }
  for _, name in ipairs(stop.names(endings)) do
    it("neither waits for the parent's work nor reports it at " .. name, function()
      assert.equal("", in_forked_child(endings[name]))
    end)
  end

  if support.sanitizer ~= "thread" then -- which does not support threads in a forked child
    it("can make a pool of its own, and stop its tasks", function()
      assert.equal("OWN\ttrue\n", in_forked_child [[
        local own <close> = luapool.single()
        local spinner = own:submit({ time_limit = 0.01 }, stop.spin)
        print(own:submit(string.upper, "own"):get(), spinner:stopped() and spinner:status() == "expired")
      ]])
    end)
  end
end)

if not support.sanitizer then -- whose own locks do not survive a fork
  describe("a child forked while workers deliver completions and make pools", function()
    it("can use a new pool, and exit", function()
      stop.exited(stop.script [[
        local pool, maker = luapool.fixed(2), luapool.single()
        pool:fd()
        maker:execute({ between = 0.0001 }, function()
          local inner <close> = luapool.single()
          inner:submit(os.time):get()
        end)
        for _ = 1, 40 do
          for _ = 1, 200 do pool:submit(os.time):on_done(type) end
          local id = assert(probe.fork())
          if id == 0 then return luapool.single():submit(os.time):get() end
          assert(probe.wait(id))
          pool:poll()
        end
      ]], 0, "")
    end)
  end)
end
