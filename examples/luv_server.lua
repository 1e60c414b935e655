-- A small HTTP server on the loopback interface. GET /primes/N counts the primes up to N on a pool, so the event loop
-- never blocks: a count that passes the time limit gets 504, and one that finds the queue full gets 503.
-- Ctrl-C or SIGTERM stops it, once the counts in progress are answered. Needs luv.
-- Usage: lua5.4 examples/luv_server.lua [port [seconds]]      (by default, any free port and a limit of 2 s)
local luapool = require "luapool"
local uv = require "luv"

local LONGEST_REQUEST, REQUEST_MILLISECONDS = 8192, 5000

---@param message string
local function fail(message)
  io.stderr:write("luv_server: ", message, "\n")
  os.exit(1)
end

local port, time_limit = math.tointeger(tonumber(arg[1] or 0)), tonumber(arg[2] or 2)
if not port or port < 0 or port > 65535 then fail("the port must be a whole number from 0 to 65535") end
if not time_limit or time_limit <= 0 then fail("the time limit must be a number of seconds above 0") end

-- Under "discard", a full queue gives a rejected future. The default, "block", would stall the loop.
local pool <close> = luapool.new { name = "primes", queue = 32, on_full = "discard", time_limit = time_limit }

---@param last integer
---@return integer
local function count_primes(last)
  local count = 0
  for candidate = 2, last do
    local divisor = 2
    while divisor * divisor <= candidate and candidate % divisor ~= 0 do
      divisor = divisor + 1
    end
    if divisor * divisor > candidate then count = count + 1 end
  end
  return count
end

local STATUS_OF_KIND = { expired = "504 Gateway Timeout", rejected = "503 Service Unavailable" }

---@async
---@param request string
---@return string status
---@return string body
local function answer(request)
  local last = math.tointeger(tonumber(request:match("^GET /primes/(%d+) ") or ""))
  if not last then return "404 Not Found", "try GET /primes/1000000" end
  local future = pool:submit(count_primes, last)
  local ok, result = pcall(future.await, future)
  if ok then return "200 OK", tostring(result) end
  return STATUS_OF_KIND[result.kind] or "500 Internal Server Error", result.message
end

-- Only while a request is being answered does the watcher keep the loop alive.
local watcher, answering = uv.new_poll(pool:fd()), 0
watcher:start("r", function() pool:poll() end)
watcher:unref()

---@async
---@param client userdata
---@param request string
local function respond(client, request)
  answering = answering + 1
  watcher:ref()
  local status, body = answer(request)
  local response = "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n"
  local function close() client:close() end
  if not client:write(response:format(status, #body + 1, body), close) then close() end
  answering = answering - 1
  if answering == 0 then watcher:unref() end
end

---@param client userdata
local function serve(client)
  local request, timer = "", uv.new_timer()
  local function drop()
    timer:close()
    client:close()
  end
  timer:start(REQUEST_MILLISECONDS, 0, drop)
  client:read_start(function(_, data)
    if not data or #request + #data > LONGEST_REQUEST then return drop() end
    request = request .. data
    if not request:find("\r?\n\r?\n") then return end
    timer:close()
    client:read_stop()
    coroutine.wrap(respond)(client, request)
  end)
end

local server = uv.new_tcp()
local listening, problem = server:bind("127.0.0.1", port)
if listening then
  listening, problem = server:listen(128, function()
    local client = uv.new_tcp()
    if server:accept(client) then serve(client) else client:close() end
  end)
end
if not listening then fail(("cannot listen on port %d: %s"):format(port, problem)) end

-- A client that hangs up early must not end the process with SIGPIPE.
for _, name in ipairs { "sigint", "sigterm", "sigpipe" } do
  local signal = uv.new_signal()
  signal:start(name, function()
    if name ~= "sigpipe" and not server:is_closing() then server:close() end
  end)
  signal:unref()
end

print(("listening on http://127.0.0.1:%d/primes/1000000"):format(server:getsockname().port))
io.stdout:flush()
uv.run()
watcher:close()
uv.run() -- lets the close finish: luv crashes at exit on a handle that is still closing
print(("stopped; counts finished: %d"):format(pool:stats().done))
