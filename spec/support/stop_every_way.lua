-- A script: stops the endless task that its arguments name in every way at once, each in a pool of its own.
-- Prints, for each way, the task's status, whether it stopped, and what the pool's next task gave.
local luapool = require "luapool"
local endless = require "spec.support.stop_endless"
local support = require "spec.support"

local group, name = ...

local function task(started, busy)
  endless[group][name](function() started:close() end, busy)
end

local ways = {
  { name = "cancel", stop = function(_, future) future:cancel() end },
  { name = "cancel_all", stop = function(pool) pool:cancel_all() end },
  { name = "shutdown_now", stop = function(pool) pool:shutdown_now() end },
  { name = "time_limit", options = { time_limit = 0.05 } },
}

for _, way in ipairs(ways) do
  way.pool, way.started, way.busy = luapool.single(), luapool.channel(), endless.busy_pool()
  way.future = way.pool:submit(way.options or {}, task, way.started, way.busy)
end
for _, way in ipairs(ways) do
  if way.stop then
    assert(select(2, way.started:receive(support.PATIENCE)) == "closed", "the task never got ready")
    way.stop(way.pool, way.future)
  end
end
local deadline = luapool.now() + support.PATIENCE / 6 -- four may be spinning meanwhile
for _, way in ipairs(ways) do
  local stopped = way.future:stopped(deadline - luapool.now())
  local after = way.pool:state() == "running" and way.pool:submit(string.upper, "next"):get() or "closed"
  print(way.name, way.future:status(), stopped and "stopped" or "still running", after)
  way.busy.pool:shutdown_now()
end
