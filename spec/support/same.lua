-- same(expected, actual) fails unless `actual` is a faithful copy of `expected`. It is stricter than
-- assert.same: it tells 1 from 1.0 and 0.0 from -0.0, takes NaN for NaN, follows metatables and upvalues,
-- and wants objects and upvalues paired one to one, so that an alias lost or gained is a difference.
-- Keys that are objects are matched through their other occurrences.

local function show(value) return type(value) == "string" and ("%q"):format(value:sub(1, 200)) or tostring(value) end

local function is_copied(value)
  return type(value) == "table" or (type(value) == "function" and debug.getinfo(value, "S").what ~= "C")
end

local function scalars_match(a, b)
  if math.type(a) == "float" and math.type(b) == "float" then return string.pack("n", a) == string.pack("n", b) end
  return math.type(a) == math.type(b) and rawequal(a, b)
end

local function count(t)
  local n = 0
  for _ in next, t do n = n + 1 end
  return n
end

local function difference(expected, actual)
  local twin, taken, object_keys = {}, {}, {}
  local queue = { { expected, actual, "value" } }

  local function want(a, b, path) queue[#queue + 1] = { a, b, path } end

  local function pair(a, b)
    if twin[a] == nil and not taken[b] then twin[a], taken[b] = b, true end
    return rawequal(twin[a], b)
  end

  local function open_table(a, b, path)
    want(count(a), count(b), "the size of " .. path)
    want(debug.getmetatable(a), debug.getmetatable(b), path .. "<metatable>")
    for key, value in next, a do
      if is_copied(key) then
        object_keys[#object_keys + 1] = { key = key, value = value, copy = b, path = path .. "[an object]" }
      else
        want(value, rawget(b, key), ("%s[%s]"):format(path, show(key)))
      end
    end
  end

  local function open_function(a, b, path)
    want(string.dump(a, true):len(), string.dump(b, true):len(), "the code of " .. path)
    want(debug.getinfo(a, "S").linedefined, debug.getinfo(b, "S").linedefined, "the line of " .. path)
    for i = 1, debug.getinfo(a, "u").nups do
      local name, value = debug.getupvalue(a, i)
      if name ~= "_ENV" then
        want(true, pair(debug.upvalueid(a, i), debug.upvalueid(b, i)), ("the sharing of %s<%s>"):format(path, name))
        want(value, select(2, debug.getupvalue(b, i)), ("%s<%s>"):format(path, name))
      end
    end
  end

  local function step(a, b, path)
    if not is_copied(a) or type(a) ~= type(b) then
      return not scalars_match(a, b) and ("%s: expected %s, got %s"):format(path, show(a), show(b))
    end
    local is_new = twin[a] == nil
    if not pair(a, b) then return path .. ": an alias was lost or gained" end
    if is_new and not rawequal(a, b) then (type(a) == "table" and open_table or open_function)(a, b, path) end
  end

  local done = 0
  while done < #queue or #object_keys > 0 do
    if done == #queue then
      local entry = table.remove(object_keys)
      want(entry.value, rawget(entry.copy, twin[entry.key] or entry.key), entry.path)
    end
    done = done + 1
    local problem = step(table.unpack(queue[done], 1, 3))
    if problem then return problem end
  end
end

return function(expected, actual)
  local problem = difference(expected, actual)
  if problem then error(problem, 2) end
end
