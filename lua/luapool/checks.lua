-- Argument checks that the Lua half shares. An error points at the user's call.

---@type luapool.Core
local core = ...
local checks = {}

---Raises at the first caller that is neither C nor luapool's own Lua.
---@param format string
---@param ... any
function checks.fail(format, ...)
  local message = string.format(format, ...)
  for level = 3, 9 do
    local _, where = pcall(error, "", level) -- one more level, for pcall
    if where ~= "" and not string.find(tostring(where), "^luapool/%a+%.lua:") then error(where .. message, 0) end
  end
  error(message, 0)
end

---@param timeout any
---@return number deadline As from `luapool.now`; infinite if there is no timeout.
function checks.deadline(timeout)
  if timeout == nil then return math.huge end
  if type(timeout) ~= "number" then checks.fail("the timeout must be a number, not a %s", type(timeout)) end
  if timeout ~= timeout then checks.fail("the timeout is NaN") end
  return core.now() + timeout
end

---Copies a list, so that later changes to it do not matter.
---@param list any
---@param what string What each item must be.
---@param accepts fun(item: any): boolean
---@return any[]
function checks.list(list, what, accepts)
  if type(list) ~= "table" then checks.fail("expected a list of %ss, not a %s", what, type(list)) end
  local copy, keys = {}, 0
  for i = 1, #list do
    copy[i] = list[i]
    if not accepts(copy[i]) then checks.fail("item %d of the list must be a %s, not a %s", i, what, type(copy[i])) end
  end
  for key in pairs(list) do
    if key ~= "n" then keys = keys + 1 end
  end
  if keys > #copy then checks.fail("expected a list of %ss, but the table has other keys or a gap", what) end
  return copy
end

---A value for `<close>` that cancels the futures in a table, as it is then, unless `keep` has been set.
---Their failures count as read: the caller is getting a result, or an error, already.
---@param futures table<any, luapool.Future>
---@return { keep: boolean? }
function checks.canceller(futures)
  return setmetatable({}, {
    __close = function(self)
      if self.keep then return end
      -- Those that wait go first, or each would start as the one before it is stopped.
      for _, future in pairs(futures) do
        if future:status() == "queued" then future:cancel() end
      end
      for _, future in pairs(futures) do
        future:cancel()
        future:status()
      end
    end,
  })
end

return checks
