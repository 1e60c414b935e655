-- A script: sets workers to all kinds of work, chosen by the seed in its argument, and exits with status 42 meanwhile.
local luapool = require "luapool"
local probe = require "stop_probe"

local seed = assert(math.tointeger(tonumber((...))))
math.randomseed(seed)

local resets = { "rollback", "fresh", "none" }
local pool = luapool.new { max = math.random(2, 6), reset = resets[math.random(#resets)] }
local channel = luapool.channel(1)

local function forever(step) while true do step() end end

local steps = {
  function() end,
  function() return { ("x"):rep(1000), {} } end,
  function() luapool.sleep(0.0001) end,
  function() channel:send({ 1, 2, 3 }, 0.001) channel:receive(0.001) end,
  function() pool:submit(string.upper, "child"):get() end,
  function() pool:map(math.sqrt, { 1, 2, 3, 4 }) end,
  function() pool:submit({ time_limit = 0.0001 }, forever, os.time):try() end,
  function() luapool.single():submit(os.time):get() collectgarbage() end,
  function() require("cjson").decode('{"a":[1,2,3]}') end,
  function() io.tmpfile():close() end,
  function() io.stdout:write(""):flush() end,
  function() pcall(error, {}) end,
}

for _ = 1, math.random(2, 8) do pool:execute(forever, steps[math.random(#steps)]) end
pool:execute({ every = 0.0001 }, os.time)
luapool.sleep(math.random() * 0.01)

local endings = {
  function() os.exit(42) end,
  function() return pool:shutdown_now(), os.exit(42) end,
  function() return pool:shutdown_now(), os.exit(42, true) end,
  function() return pool:cancel_all(), os.exit(42) end,
}
-- Now and then the state is closed over a stuck thread, which comes back at about that moment.
if seed % 20 == 0 then
  local wedged = luapool.single()
  wedged:execute(probe.hold)
  while probe.held() == 0 do luapool.sleep(0.001) end
  pool:shutdown_now()
  wedged:shutdown_now()
  wedged:await_termination()
  probe.release(math.random(0, 1))
  os.exit(42, true)
end
endings[seed % #endings + 1]()
