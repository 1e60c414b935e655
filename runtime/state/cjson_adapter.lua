-- cjson keeps its settings in C. Here each is mirrored in a plain table, which the rollback restores and a
-- module's load records like any other; whenever that table has been rewritten, C is brought back in line.

---@type table, fun(hook: fun(loading: boolean)): function?
local cjson, on_change = ...
local error, next, pcall, setmetatable, type = error, next, pcall, setmetatable, type

---@param instance table The module, or what its `new` returned.
---@return table instance
local function adapt(instance)
  local setters, defaults, wanted = {}, {}, {}
  local applied = setmetatable({}, { __mode = "k" }) -- weak, so that the rollback leaves it alone

  local arm = on_change(function()
    for name, current in next, applied do
      local values = wanted[name] or defaults[name]
      if values ~= current then
        if #values == 1 then setters[name](values[1]) else setters[name](values[1], values[2], values[3]) end
        applied[name] = values
      end
    end
  end)
  if not arm then return instance end

  for name, setter in next, instance do
    if type(setter) == "function" and name ~= "encode" and name ~= "decode" and name ~= "new" then
      local is_setting, first, second, third = pcall(setter)
      if is_setting then setters[name], defaults[name] = setter, { first, second, third } end
    end
  end
  for name, setter in next, setters do
    applied[name] = defaults[name]
    instance[name] = function(...)
      arm()
      local unsure = {} -- a call that fails, or is interrupted, may still have changed something
      applied[name], wanted[name] = unsure, { setter() }
      local ok, message = pcall(setter, ...)
      local values = { setter() }
      wanted[name], applied[name] = values, values
      if not ok then error(message, 2) end
      return setter()
    end
  end
  local new = instance.new
  instance.new = function() return adapt(new()) end
  return instance
end

adapt(cjson)
