-- The tasks of a stress run. Each first enters its ticket in the ledger, and gives that ticket if it returns.
local ledger = require "ledger"
local luapool = require "luapool"

local tasks = {}

-- Compiled apart, so that it travels as a script's function does, and not by name like the rest.
tasks.tiny = load "return require('ledger').ran(...)"

function tasks.failing(ticket) error { planned = ledger.ran(ticket) } end

function tasks.greedy(ticket, bytes)
  ledger.ran(ticket)
  return ticket, #("x"):rep(bytes)
end

function tasks.echo(ticket, ...) return ledger.ran(ticket), ... end

local dirty = false

function tasks.dirtying(ticket)
  ledger.ran(ticket)
  if dirty or rawget(_G, "DIRT") or rawget(string, "dirt") then ledger.fail("a task saw what another left") end
  dirty = true
  rawset(_G, "DIRT", setmetatable({}, { __gc = function() end }))
  rawset(string, "dirt", ticket)
  return ticket
end

function tasks.napping(ticket, seconds)
  ledger.ran(ticket)
  luapool.sleep(seconds)
  return ticket
end

local function spin()
  repeat until false
end

local ENDLESS = {
  spin,
  function() coroutine.wrap(spin)() end,
  function() luapool.sleep(math.huge) end,
  function() luapool.channel():receive() end,
  function() repeat until luapool.cancelled() end,
}

function tasks.endless(ticket, way)
  ledger.ran(ticket)
  ENDLESS[way % #ENDLESS + 1]()
  return ticket
end

-- Submits two tasks to its own pool and waits for them, with `timeout` first if it has one.
function tasks.parent(ticket, pool, depth, timeout)
  ledger.ran(ticket)
  local children = {}
  for _ = 1, depth > 0 and 2 or 0 do
    local child = ledger.issue()
    local ok, future = pcall(pool.submit, pool, tasks.parent, child, pool, depth - 1, timeout)
    if ok then
      children[child] = future
    elseif future.kind == "rejected" then
      ledger.settled(child, "rejected")
    else
      error(future, 0)
    end
  end
  for child, future in pairs(children) do
    if not future:wait(timeout) then future:wait() end
    ledger.settled(child, future:status())
  end
  return ticket
end

return tasks
