local command = require "spec.support.command"
local support = require "spec.support"

describe("the command's exit", function()
  it("waits for the tasks that the script left", function()
    local result = command.run("", [[luapool.new():execute({ delay = 0.05 }, say, "late")]])
    assert.same({ status = 0, stdout = "late\n", stderr = "" }, result)
  end)

  it("after an uncaught error cancels the rest, lets it clean up, and is 1", function()
    local result = command.run("", [[local pool, started = luapool.single(), luapool.channel()
      pool:execute(function()
        local _ <close> = setmetatable({}, { __close = function() say("cleaned") end })
        started:send(true)
        luapool.sleep(1000)
      end)
      pool:execute(say, "queued")
      started:receive()
      error("boom")]])
    assert.same({ 1, "cleaned\n" }, { result.status, result.stdout })
    command.contains(result.stderr, "boom")
    command.contains(result.stderr, "cancelled 2 tasks")
  end)

  it("shows the worker's traceback for a task's error that the script lets through", function()
    local result = command.run("", [[local function inner() error("deep") end
      luapool.new():submit({ name = "job" }, function() inner() return 1 end):get()]])
    assert.equal(1, result.status)
    for _, part in ipairs { "job", "deep", "inner" } do command.contains(result.stderr, part) end
  end)

  it("is not held up by a stuck worker", function()
    local result = command.run("", "local pool = luapool.single() " .. command.STICK .. "error('boom')")
    assert.equal(1, result.status)
  end)

  local function after(count)
    return (" while pool:stats().%s == 0 do luapool.sleep(0.001) end "):format(count)
  end
  local failures = {
    ["a failure"] = "future = pool:submit(error, 'lost')" .. after("failed"),
    ["a collected failure"] = "pool:submit(error, 'lost') pool:close() collectgarbage() ",
    ["a failure of execute"] = "pool:execute(error, 'lost')" .. after("failed"),
    ["a failure that next passed on"] = "future = pool:submit(error, 'lost'):next(print):next(print) future:wait() ",
    ["an expiry"] = "future = pool:submit({ time_limit = 0.01 }, luapool.sleep, 1000)"
      .. after("expired"),
  }
  for name, source in pairs(failures) do
    for _, ending in ipairs { "return", "os.exit(0)", "os.exit(true, true)" } do
      it(("is 1 after %s that nobody read, and %s"):format(name, ending), function()
        local result = command.run("", "local pool = luapool.single() " .. source .. "io.write('kept') " .. ending)
        assert.same({ 1, "kept" }, { result.status, result.stdout })
        command.contains(result.stderr, name == "an expiry" and "expired" or "lost")
      end)
    end
  end

  for status, source in pairs {
    failed = "pool:execute(error, 'lost')",
    expired = "pool:execute(luapool.sleep, 1000) pool:execute({ start_within = 0.01 }, print)",
  } do
    it("waits while another thread reports a task that " .. status, function()
      -- Its stderr is a pipe that it has filled, so the report stays unwritten until this spec reads.
      local child <close> = command.start("", [[local pool = luapool.single()
        os.execute("dd if=/dev/zero of=/dev/fd/3 bs=4096 oflag=nonblock 3>&2 2>/dev/null")
        ]] .. source .. after(status) .. [[
        pool:cancel_all()
        io.open("exiting", "w"):close()
        os.exit(0)]], [[sh -c 'exec "$0" "$@" 2>&1']])
      support.eventually(function() return os.remove(child.folder.path .. "/exiting") end)
      child:await_blocked()
      local result = child:finish()
      assert.equal(1, result.status)
      command.contains(result.stdout:gsub("%z", ""), status)
    end)
  end

  for reading, expected in pairs {
    wait = { status = 1, stdout = "", stderr = "luapool: pool-1: 1 task failed, and nobody read that\n" },
    try = { status = 0, stdout = "", stderr = "" },
  } do
    it(("is %d at os.exit after %s on a task that a stuck subtask failed"):format(expected.status, reading), function()
      assert.same(expected, command.run("", [[local pool = luapool.single()
        local entered, subtasks = luapool.channel(), luapool.channel()
        local future = pool:submit(function()
          local subtask = pool:submit(function()
            setmetatable({}, { __gc = function() entered:send(true) while true do end end })
            collectgarbage()
          end)
          subtasks:send(subtask)
          subtask:wait()
        end)
        entered:receive()
        select(2, subtasks:receive()):cancel()
        future:]] .. reading .. "() os.exit(0)"))
    end)
  end

  it("keeps a failing status that the script chose", function()
    assert.equal(9, command.run("", "local pool = luapool.single() " .. failures["a failure"] .. "os.exit(9)").status)
  end)

  it("is 0 after failures that were read, and after cancellations", function()
    local result = command.run("", [[local pool = luapool.single()
      pool:submit(error, "seen"):try()
      pool:submit({ delay = 1000 }, print):cancel()]])
    assert.same({ status = 0, stdout = "", stderr = "" }, result)
  end)

  for name, task in pairs { failure = "error, 'seen'", expiry = "{ time_limit = 0.01 }, luapool.sleep, 1000" } do
    it("is 0 at os.exit just after the end of a chain gave its first task's " .. name, function()
      local result = command.run("", "luapool.single():submit(" .. task .. "):next(print):next(print):try() os.exit(0)")
      assert.same({ status = 0, stdout = "", stderr = "" }, result)
    end)
  end
end)
