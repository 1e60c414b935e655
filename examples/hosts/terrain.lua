-- The jobs of frame_loop.c. They run on workers, where the host has provided `engine`.
local engine = require "engine"

local terrain = {}

---@return integer cost Of all cells together.
function terrain.survey()
  local total = 0
  for y = 1, engine.size do
    for x = 1, engine.size do total = total + engine.cost(x, y) end
  end
  return total
end

---The cheapest way east and south from the map's first cell.
---@param goal { x: integer, y: integer }
---@return integer cost
function terrain.route(goal)
  local best = { 0 }
  for y = 1, goal.y do
    for x = 1, goal.x do
      best[x] = engine.cost(x, y) + math.min(best[x] or math.huge, best[x - 1] or math.huge)
    end
  end
  return best[goal.x]
end

return terrain
