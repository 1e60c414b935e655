-- A module with a class and private state, for the tasks of script.lua.
local Counter = {}
Counter.__index = Counter

local made = 0

function Counter.new(count)
  made = made + 1
  return setmetatable({ count = count }, Counter)
end

function Counter.made() return made end

function Counter:plus(amount) return Counter.new(self.count + amount) end

return Counter
