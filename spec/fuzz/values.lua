-- The input directs the building of a graph of values, which must come back from another state as it was.
local round_trip = ...
local luapool = require "luapool"
local new_choices = require "spec.fuzz.choices"
local same = require "spec.support.same"
local store = require "spec.values.app.store"

local AS_TASK = 1
local NAMED = {
  math, string.rep, io.stderr, store, store.DELETED, store.absent(), luapool.channel(), luapool.share { 1 },
  debug.upvalueid(new_choices, 1),
}
local LONG = {}
for i, size in ipairs { 40, 41, 127, 128, 1024, 1025, 32 * 1024 } do LONG[i] = ("long"):rep(size):sub(1, size) end

local function read_global() return _ENV.TRAVELLER end

local CLOSURES = {
  function() return function() end end,
  function() return function() return select end end,
  function(a) return function() return a end end,
  function(a, b) return function() return a, b, select end end,
  load(string.dump(function(a, b) return function() return b, a end end, true)),
}

-- Gives the values to send. Each object that is a key is in the last of them, so that `same` can pair it.
local function build(choices, with_global)
  local below, pick = choices.below, choices.pick
  local tables, closures, keys, values = { {} }, { CLOSURES[3]() }, {}, { n = 0 }

  local makers = {
    function() return nil end,
    function() return below(2) == 1 end,
    function() return below(256) - 8 end,
    function() return (string.unpack(pick { "j", "n" }, choices.bytes(8))) end,
    function() return choices.bytes(below(6)) end,
    function() return pick { "__index", "__gc", "__name", "__metatable", "__call", "n" } end,
    function() return pick(LONG) end,
    function() return pick(NAMED) end,
    -- In stripped code a captured _G passes for _ENV, and so is replaced when a global comes along.
    function() return with_global or _G end,
    function() return pick(closures) end,
    function() return pick(tables) end,
    function() return tables[#tables] end,
  }
  local function value() return pick(makers)() end

  local function set(t, key, item)
    if key == nil or key ~= key then return end
    if type(key) == "table" or type(key) == "function" then keys[#keys + 1] = key end
    rawset(t, key, item)
  end

  local function upvalue()
    local closure = pick(closures)
    local index = below(2) + 1
    local name = debug.getupvalue(closure, index)
    if name and name ~= "_ENV" then return closure, index end
    return closures[1], 1
  end

  local function fill(key_of)
    local t, item = pick(tables), value()
    for i = 1, pick { 2, 9, 70, 140 } do rawset(t, key_of(i), item) end
  end

  local steps = {
    function() values[values.n + 1], values.n = value(), values.n + 1 end,
    function() tables[#tables + 1] = {} end,
    function() tables[#tables + 1] = { value(), value(), value() } end,
    function() closures[#closures + 1] = pick(CLOSURES)(value(), value()) end,
    function() set(pick(tables), value(), value()) end,
    function() set(tables[#tables], value(), value()) end,
    function() set(pick(tables), below(8), value()) end,
    function() fill(function(i) return i end) end,
    function() fill(function(i) return "key" .. i end) end,
    function() debug.setmetatable(pick(tables), below(8) > 0 and pick(tables) or store) end,
    function()
      local closure, index = upvalue()
      debug.setupvalue(closure, index, value())
    end,
    function()
      local closure, index = upvalue()
      debug.upvaluejoin(closure, index, upvalue())
    end,
    function()
      if below(16) == 1 then set(pick(tables), value(), coroutine.running()) end
    end,
  }
  while choices.left() do pick(steps)() end
  if #keys > 0 then values[values.n + 1], values.n = keys, values.n + 1 end
  return values, tables[#tables]
end

return function(input)
  local choices = new_choices(input)
  local flags = choices.below(8)
  -- A task's globals are installed by the layer above this one.
  local with_global = flags >= 4 and flags & AS_TASK == 0
  local values, last_table = build(choices, with_global)
  if with_global then _ENV.TRAVELLER, values[values.n + 1], values.n = last_table, read_global, values.n + 1 end
  local copy = table.pack(pcall(round_trip, flags, table.unpack(values, 1, values.n)))
  _ENV.TRAVELLER = nil
  if not copy[1] then return assert(copy[2]:find("is a coroutine", 1, true), copy[2]) end
  copy = table.pack(table.unpack(copy, 2, copy.n))
  if with_global then values.global, copy.global = last_table, copy[copy.n]() end
  same(values, copy)
end
