local case = ...
local same = require "spec.support.same"

local function echo(...) return ... end

local function survives(run, ...) same(table.pack(...), table.pack(run(echo, ...))) end

case("numbers keep their type and every bit", function(run)
  local numbers = { 0, 1, -1, 1.0, 0.1, (1 << 53) + 1, math.maxinteger, math.mininteger, 2.0 ^ 63, 0.0, -0.0, 0 / 0,
    -(0 / 0), math.huge, -math.huge, 5e-324 }
  survives(run, table.unpack(numbers))
  survives(run, numbers, { numbers })
  same({ "integer", "float", -math.huge }, run(function(a, b, zero)
    return { math.type(a), math.type(b), 1 / zero }
  end, 3, 3.0, -0.0))
end)

case("strings keep every byte at every length", function(run)
  local bytes = {}
  for byte = 0, 255 do bytes[#bytes + 1] = string.char(byte) end
  local source = table.concat(bytes):rep(4097)
  for _, size in ipairs { 0, 1, 40, 41, 127, 128, 1023, 1024, 1025, 16384, 32767, 32768, (1 << 20) + 1 } do
    local text = source:sub(1, size)
    survives(run, text)
    survives(run, text, text, { text, [text] = text })
    same(text .. "\0", run(function() return text .. "\0" end))
  end
end)

case("nil arguments and results keep their places", function(run)
  survives(run)
  survives(run, nil)
  survives(run, nil, false, nil, nil)
  survives(run, nil, {}, nil)
  same(3, run(function(...) return select("#", ...) end, 1, nil, nil))
end)

case("thousands of arguments and results", function(run)
  local values = {}
  for i = 1, 20000 do values[i] = i end
  survives(run, table.unpack(values))
  for i = 1, 5000 do values[i] = { i } end
  survives(run, table.unpack(values, 1, 5000))
end)

case("keys of every type", function(run)
  local object, fn = {}, function() end
  survives(run, object, fn, {
    [true] = 1, [false] = 2, [0] = 3, [-1] = 4, [1.5] = 5, [math.huge] = 6, [math.mininteger] = 7, [""] = 8,
    ["a\0b"] = 9, [object] = 10, [fn] = 11, [string.rep] = 12, ["1"] = 13, 14,
  })
end)

case("more distinct field names than the encoder has slots for", function(run)
  local first, second = {}, {}
  for i = 1, 1000 do first["field" .. i], second["field" .. i] = i, { ["field" .. i] = -i } end
  survives(run, first, second)
end)

case("a list with holes keeps its length", function(run)
  local lists = { { 1, nil, 3 }, { nil, nil, 3 }, { {}, nil, {} }, table.pack(nil, 2, nil, 4), { 1, 2, nil, nil } }
  for _, list in ipairs(lists) do
    same({ #list, #list }, run(function(top, nested) return { #top, #nested[1] } end, list, { list }))
    same(#list, run(function(nested) return #nested[1] end, { list }))
    survives(run, list)
  end
end)

case("a list that was filled backwards, or has shrunk", function(run)
  local backwards, shrunk = {}, {}
  for i = 100, 1, -1 do backwards[i] = i end
  for i = 1, 1000 do shrunk[i] = { i } end
  for _ = 1, 997 do table.remove(shrunk) end
  same({ 100, 3 }, run(function() return { #backwards, #shrunk } end))
  survives(run, backwards, shrunk, { [1 << 40] = true })
end)

case("a table that is reached twice is one table", function(run)
  local t = { 1 }
  assert(run(function(a, b, holder) return a == b and a == t and holder.t == t end, t, t, { t = t }))
  local leaf, empty = { x = 1 }, {}
  survives(run, { leaf, leaf, empty, empty, { x = 1 }, {} })
end)

case("cycles through values, keys and metatables", function(run)
  local a, b = {}, {}
  a.self, a.other, b.other, b[b] = a, b, a, a
  survives(run, setmetatable(a, a))
end)

case("a list linked a million deep", function(run)
  local function length(node)
    local n = 0
    while node do n, node = n + 1, node[1] end
    return n
  end
  local list
  for _ = 1, 1000000 do list = { list } end
  local there, back = run(function() return length(list), list end)
  same({ 1000000, 1000000 }, { there, length(back) })
end)

case("long chains of metatables and of keys", function(run)
  local by_metatable, by_key = {}, {}
  for _ = 1, 50000 do by_metatable, by_key = setmetatable({}, by_metatable), { [by_key] = true } end
  same({ 50001, 50001 }, run(function()
    local depths = { 0, 0 }
    for i, follow in ipairs { getmetatable, next } do
      local node = i == 1 and by_metatable or by_key
      while node do depths[i], node = depths[i] + 1, follow(node) end
    end
    return depths
  end))
end)

case("metamethods work on the copy, and copying calls none", function(run)
  local function trap() error("a metamethod was called") end
  local guarded = setmetatable({ 1, 2, x = 3 }, {
    __index = trap, __newindex = trap, __len = trap, __pairs = trap, __eq = trap, __tostring = trap,
    __metatable = "locked",
  })
  same({ "locked", 2, 3, false }, run(function()
    return { getmetatable(guarded), rawlen(guarded), guarded.x, (pcall(tostring, guarded)) }
  end))
  survives(run, guarded)
end)

case("a weak table stays weak, and keeps what is still held", function(run)
  local held = {}
  local weak = setmetatable({ held = held }, { __mode = "v" })
  same({ true, false }, run(function()
    weak.loose = {}
    collectgarbage()
    return { weak.held == held, weak.loose ~= nil }
  end))
end)

case("a copy is closed and finalized as its metatable says", function(run)
  local log = {}
  local box = { setmetatable({}, {
    __close = function() log[#log + 1] = "closed" end,
    __gc = function() log[#log + 1] = "finalized" end,
  }) }
  same({ "closed", "finalized" }, run(function()
    (function() local _ <close> = table.remove(box) end)()
    collectgarbage()
    return log
  end))
end)
