-- What the specs of pools and futures share.
local luapool = require "luapool"
local support = require "spec.support"

local pools = {}

function pools.noop() end

function pools.echo(...) return ... end

-- A task that ends only when it is interrupted.
function pools.forever() luapool.sleep(math.huge) end

-- A task that sends its value down its channel.
function pools.send(channel, value) channel:send(value) end

-- Submits `count` tasks that hold a worker each until the returned gate closes, and waits for them to start.
function pools.hold(pool, count)
  local started, gate, futures = luapool.channel(), luapool.channel(), {}
  for i = 1, count do
    futures[i] = pool:submit(function()
      started:send(true)
      gate:receive()
    end)
    assert(started:receive(support.PATIENCE))
  end
  return gate, futures
end

-- Makes the pool grow to `count` workers, and leaves them without work.
function pools.warm(pool, count)
  local gate, futures = pools.hold(pool, count)
  gate:close()
  assert(luapool.wait_all(futures, support.PATIENCE))
end

-- Submits the same call `count` times. Gives the futures.
function pools.submit_many(pool, count, ...)
  local futures = {}
  for i = 1, count do
    futures[i] = pool:submit(...)
  end
  return futures
end

-- Empties a channel into a list.
function pools.drain(channel)
  local values = {}
  for i = 1, #channel do
    values[i] = select(2, channel:receive())
  end
  return values
end

function pools.statuses(futures)
  local statuses = {}
  for i, future in ipairs(futures) do
    statuses[i] = future:status()
  end
  return statuses
end

-- The error of a future that must not succeed.
function pools.failure(future)
  local ok, err = future:try(support.PATIENCE)
  assert(not ok, "the task succeeded")
  assert(err.kind ~= "timeout", "the task did not settle")
  return err
end

local function difference(pool, expected)
  local stats = pool:stats()
  for name, value in pairs(expected) do
    if stats[name] ~= value then return ("%s is %s, not %s"):format(name, stats[name], value) end
  end
end

-- Fails unless these fields of `stats` have these values now.
function pools.has(pool, expected)
  local found = difference(pool, expected)
  if found then error(found, 2) end
end

-- Fails unless they come to have them.
function pools.reaches(pool, expected)
  if pcall(support.eventually, function() return not difference(pool, expected) end) then return end
  error(difference(pool, expected), 2)
end

-- Fails unless they come to have them and then keep them for a while: for what must not happen.
function pools.stays(pool, expected)
  pools.reaches(pool, expected)
  luapool.sleep(0.03)
  local found = difference(pool, expected)
  if found then error("later, " .. found, 2) end
end

-- Runs a script that has `luapool`, `support` and `pools`, and must succeed. Gives its stderr and stdout.
function pools.script(source)
  local result = support.script(
    'local luapool, support, pools = require "luapool", require "spec.support", require "spec.support.pools" '
      .. source)
  assert(result.status == 0, ("status %d: %s"):format(result.status, result.stderr))
  return result.stderr, result.stdout
end

-- How often the plain string occurs in the text.
function pools.count(text, part) return select(2, text:gsub(part:gsub("%p", "%%%0"), "")) end

return pools
