-- Usage: random_graphs.lua FIRST_SEED LAST_SEED. Sends a random graph of values for each seed to a worker and
-- back, and fails unless it keeps its structure and identities.
local luapool = require "luapool"
local cjson, json, List = require "cjson", require "dkjson", require "pl.List"
local same = require "spec.support.same"
local store = require "spec.values.app.store"

local random = math.random

local function pick(list) return list[random(#list)] end

local NUMBERS = { 0, 1, -1, 0.0, -0.0, 0.5, 0 / 0, math.huge, math.maxinteger, math.mininteger, (1 << 53) + 1 }
local SIZES = { 0, 1, 2, 8, 40, 41, 127, 128, 1025, 40000 }
local UNCOPIED = {
  string.format, table, io.stdout, cjson, cjson.decode, cjson.null, json.null, json.encode, List, store.DELETED,
  store.absent(), luapool.channel(), luapool.share { {} }, _G,
}

local SCALARS = {
  function() return random(2) == 1 end,
  function() return pick(NUMBERS) end,
  function() return random(0) end,
  function() return random() end,
  function() return "key" .. random(200) end,
  function() return string.char(random(0, 255)):rep(pick(SIZES)) end,
}

-- Each gives a function that sets the captured locals, and then the closures over them.
local CLOSURES = {
  function() return function() end, function() return type end end,
  function()
    local a
    return function(value) a = value() end, function() return a end
  end,
  function()
    local a, b, c
    return function(value) a, b, c = value(), value(), value() end,
      function() return a, b end, function() return c, b, type end, function(x) c = x end
  end,
}

-- All the objects are made before any is filled, so that each may refer to any. Gives them in a list.
local function graph()
  local objects, fillers = {}, {}

  local function value(scalars_only)
    local roll = random(scalars_only and 5 or 10)
    if roll <= 5 then return pick(SCALARS)() end
    return pick(roll == 6 and UNCOPIED or objects)
  end

  local function fill(t)
    local flat = random(3) == 1
    for i = 1, pick { 0, 0, 1, 3, 20 } do
      if random(10) > 1 then t[i] = value(flat) end
    end
    for _ = 1, pick { 0, 1, 4, 12 } do
      local key = value(flat)
      if key == key then t[key] = value(flat) end
    end
    if random(5) == 1 then t[next(t) or 1] = nil end
    local metatable = not flat and random(3) == 1 and pick { List, pick(objects) }
    if type(metatable) == "table" then setmetatable(t, metatable) end
  end

  for _ = 1, pick { 1, 3, 7, 30, 100 } do
    if random(4) > 1 then
      local t = {}
      objects[#objects + 1], fillers[#fillers + 1] = t, function() fill(t) end
    else
      local made = { pick(CLOSURES)() }
      fillers[#fillers + 1] = function() made[1](function() if random(8) > 1 then return value() end end) end
      table.move(made, 2, #made, #objects + 1, objects)
    end
  end
  for _, filler in ipairs(fillers) do filler() end
  return objects
end

-- The graph's objects in a random order, then some values that must not be copied.
local function values()
  local list = graph()
  for i = #list, 2, -1 do
    local j = random(i)
    list[i], list[j] = list[j], list[i]
  end
  return table.move(UNCOPIED, 1, #UNCOPIED, #list + 1, list)
end

local function check(expected, actual)
  same(expected, actual)
  for position, value in ipairs(UNCOPIED) do
    assert(rawequal(value, actual[#actual - #UNCOPIED + position]), "uncopied value " .. position .. " was copied")
  end
end

local pool <close> = luapool.fixed(2)
local channel = luapool.channel()

local ROUTES = {
  function(list) return { pool:submit(function(...) return ... end, table.unpack(list)):get() } end,
  function(list) return pool:submit(function() return list end):get() end,
  function(list)
    channel:send(list)
    pool:submit(function() channel:send(select(2, channel:receive())) end):get()
    return select(2, channel:receive())
  end,
  function(list) return select(2, pool:submit(error, list):try()).value end,
}

local first, last = tonumber(arg[1]), tonumber(arg[2])
for seed = first, last do
  math.randomseed(seed)
  local list = values()
  local ok, err = pcall(function() check(list, ROUTES[seed % #ROUTES + 1](list)) end)
  if not ok then error(("seed %d: %s"):format(seed, err), 0) end
end
print(last - first + 1 .. " graphs")
