local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"
local socket = require "socket"

local ENDLESS = "/primes/1000000000000"

-- Starts the example on a free port, for `<close>`.
local function start(time_limit)
  local command = ("echo $$; exec %s examples/luv_server.lua 0 %s 2>&1"):format(support.lua, time_limit)
  local output = assert(io.popen(command))
  local pid, greeting = output:read("l", "l")
  local server = { port = assert(greeting:match("^listening on http://127%.0%.0%.1:(%d+)/"), greeting) }

  -- Sends a request. Gives a function that waits for the status and the body, and the connection.
  function server.get(path)
    local connection = assert(socket.connect("127.0.0.1", server.port))
    connection:settimeout(support.PATIENCE)
    assert(connection:send("GET " .. path .. " HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    return function()
      local response = assert(connection:receive("*a"))
      connection:close()
      return response:match("^HTTP/1.1 (%d+) .-\r\n\r\n(.*)\n$")
    end, connection
  end

  -- Gives the rest of its output, and its exit status.
  function server.stop(signal)
    os.execute(("kill -%s %s"):format(signal, pid))
    return output:read("a"), select(3, output:close())
  end

  return setmetatable(server, {
    __close = function()
      if io.type(output) == "file" then server.stop("KILL") end
    end,
  })
end

describe("examples/luv_server.lua", function()
  it("counts primes, and stops cleanly at Ctrl-C", function()
    local server <close> = start(support.PATIENCE)
    local large, small, unknown = server.get("/primes/10000"), server.get("/primes/10"), server.get("/primes/ten")
    assert.same({ { "200", "1229" }, { "200", "4" }, "404" }, { { large() }, { small() }, (unknown()) })
    assert.same({ "stopped; counts finished: 2\n", 0 }, { server.stop("INT") })
  end)

  it("answers 504 at the time limit, even while stopping or to a client that has gone", function()
    local server <close> = start(0.2)
    select(2, server.get(ENDLESS)):close()
    local slow = server.get(ENDLESS)
    assert.equal("404", (server.get("/")()))
    assert.same({ "stopped; counts finished: 0\n", 0 }, { server.stop("TERM") })
    assert.equal("504", (slow()))
  end)

  it("answers 503 at once while the workers and the queue are full", function()
    local server <close> = start(support.PATIENCE)
    local held = jobs.range(luapool.cpus() + 32, function() return select(2, server.get(ENDLESS)) end)
    assert.equal("404", (server.get("/")()))
    assert.equal("503", (server.get(ENDLESS)()))
    for _, connection in ipairs(held) do
      connection:close()
    end
  end)

  it("says when its port is taken or makes no sense", function()
    local server <close> = start(1)
    jobs.contains(jobs.example("luv_server", server.port).stderr, "cannot listen on port " .. server.port)
    jobs.contains(jobs.example("luv_server", "http").stderr, "the port must be")
  end)
end)
