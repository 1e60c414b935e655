-- The script of frame_loop.c. It is given the host's pool, and returns what to call in each frame.
local pool = ... ---@type luapool.Pool

package.path = "examples/hosts/?.lua;" .. package.path
local terrain = require "terrain"

local goals = { [1] = { x = 10, y = 10 }, [5] = { x = 48, y = 48 }, [9] = { x = 99, y = 1 } } -- by frame
local GIVE_UP_AT = 30
local pending = 0

---@param name string
---@param job function
---@param ... any Its arguments.
---@return luapool.Future
local function start(name, job, ...)
  local future = pool:submit({ name = name }, job, ...)
  pending = pending + 1
  future:on_done(function()
    local ok, result = future:try()
    print(name .. ": " .. (ok and "costs " .. result or result.message))
    pending = pending - 1
  end)
  return future
end

-- A job with a bug. It takes a worker, and the frames go on.
local runaway = start("runaway", function()
  while true do end
end)

---@param frame integer
---@return boolean playing
return function(frame)
  local goal = goals[frame]
  if goal then start(("route to %d,%d"):format(goal.x, goal.y), terrain.route, goal) end
  if frame == GIVE_UP_AT and runaway:cancel() then print("gave up on the runaway in frame " .. frame) end
  pool:poll()
  return pending > 0
end
