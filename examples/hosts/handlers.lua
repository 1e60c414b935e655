-- The handlers of service.cpp. Each takes a request's body and returns the reply.
local handlers = {}

---@param name string
---@return string
function handlers.greet(name) return ("hello, %s, from %s"):format(name, require("service").region) end

---@param numbers string
---@return string
function handlers.sum(numbers)
  local total = 0
  for word in numbers:gmatch("%S+") do total = total + (tonumber(word) or error("not a number: " .. word, 0)) end
  return tostring(total)
end

local last_user = "nobody"

---Tries to remember something between requests, which the rollback prevents.
---@param user string
---@return string
function handlers.remember(user)
  local previous = last_user
  last_user = user
  return "the last user was " .. previous
end

---Runs until the time limit stops it.
function handlers.spin()
  while true do end
end

---Grows until the memory limit stops it.
---@param body string
function handlers.hoard(body)
  while true do body = body .. body .. "." end
end

return handlers
