-- What the specs of bulk work, timers and event loops share.
local luapool = require "luapool"
local support = require "spec.support"

local jobs = {}

function jobs.identity(item) return item end

-- The list 1, 2, ... count; or of `make(i)` for each of them.
function jobs.range(count, make)
  local list = {}
  for i = 1, count do
    list[i] = (make or jobs.identity)(i)
  end
  return list
end

-- An iterator over 1, 2, ... last (or without end), and a function that tells how many it has given.
function jobs.counter(last)
  local given = 0
  return function()
    if given == last then return nil end
    given = given + 1
    return given
  end, function() return given end
end

-- The next value from a channel.
function jobs.receive(channel) return select(2, assert(channel:receive(support.PATIENCE))) end

-- Submits a task that waits for the returned gate to close, and then gives `value`.
function jobs.gated(pool, value)
  local gate = luapool.channel()
  return pool:submit(function()
    gate:receive()
    return value
  end), gate
end

-- Waits until the pool has nothing running, queued or scheduled.
function jobs.await_idle(pool)
  support.eventually(function()
    local stats = pool:stats()
    return stats.active + stats.queued + stats.scheduled == 0
  end, "the pool to be idle")
end

-- Runs examples/<name>.lua with these arguments, as `support.shell` does.
function jobs.example(name, ...)
  local words = { support.lua, "examples/" .. name .. ".lua" }
  for _, argument in ipairs { ... } do
    words[#words + 1] = support.quote(argument)
  end
  return support.shell(table.concat(words, " "))
end

-- Fails unless the text contains the plain string.
function jobs.contains(text, part)
  if not text:find(part, 1, true) then error(("expected %q in: %s"):format(part, text), 2) end
end

return jobs
