-- Functions at the limits of the bytecode, which is read to find their globals.
local case = ...
local same = require "spec.support.same"

local function compile(source) return assert(load(source, "=generated", "t", _ENV)) end

local function strip(fn, env) return assert(load(string.dump(fn, true), "=stripped", "b", env or _ENV)) end

-- `format` filled with each number from `first` to `last`, wherever it has a "#".
local function series(format, first, last, separator)
  local parts = {}
  for i = first, last do parts[#parts + 1] = format:gsub("#", i) end
  return table.concat(parts, separator or " ")
end

case("stripped code with upvalues and globals", function(run)
  _ENV.RATE = 4
  local bump, read = strip(compile [[
    local count = 0
    return function() count = count + RATE end, function() return math.abs(-count) end
  ]])()
  same(8, run(function()
    bump()
    bump()
    return read()
  end))
  same(4, run(strip(compile "return RATE")))
end)

case("a stripped function's table upvalue is not taken for its globals", function(run)
  _ENV.size = "global"
  same("field", run(strip(compile "local t = { size = 'field' } return function() return t.size end")()))
end)

case("a function with 255 upvalues, the last of them shared", function(run)
  local sum, bump = compile(("%s return (function() %s return function() return %s end, %s end)()"):format(
    series("local v# = #", 1, 150), series("local v# = #", 151, 255), series("v#", 1, 255, " + "),
    "function() v255, v128 = v255 + 1000, v128 + 1000 end"))()
  same(255, debug.getinfo(sum, "u").nups)
  same(255 * 256 // 2 + 2000, run(function(first, second)
    second()
    return first()
  end, sum, bump))
end)

case("a function whose _ENV is its 255th upvalue", function(run)
  _ENV.RATE = 0.5
  local sum = compile(("%s return (function() %s return function() return %s + RATE end end)()"):format(
    series("local v# = 1", 1, 150), series("local v# = 1", 151, 254), series("v#", 1, 254, " + ")))()
  same(254.5, run(sum))
end)

for _, constants in ipairs { 300, 140000 } do
  case(("globals read after %d other constants"):format(constants), function(run)
    _ENV.RATE, _G.BONUS, _ENV.helper = 4, 1, { twice = function(_, n) return 2 * n end }
    local source = ("local t = { %s } return #t + helper:twice(RATE) + _G.BONUS"):format(series("#.5,", 1, constants))
    same(constants + 9, run(compile(source)))
  end)
end

case("hundreds of globals in one function", function(run)
  compile(series("G# = #", 1, 400))()
  same(400 * 401 // 2, run(compile("local sum = 0 " .. series("sum = sum + G#", 1, 400) .. " return sum")))
end)

case("globals with long names", function(run)
  for _, length in ipairs { 40, 41, 300, 20000 } do
    local name = ("n"):rep(length)
    _G[name] = length
    same(length, run(compile("return " .. name)))
    same(length, run(compile("return _G." .. name)))
  end
end)

case("a global whose name is no identifier", function(run)
  _G["a b\0c"] = 1
  same(1, run(compile 'return _ENV["a b\\0c"]'))
end)

case("a global read in deeply nested functions", function(run)
  _ENV.RATE = 4
  same(4, run(compile(("return (function() "):rep(45) .. "return RATE" .. (" end)()"):rep(45))))
end)

case("functions that are made and collected are never confused", function(run)
  for i = 1, 300 do
    same(i, run(compile("return " .. i)))
    if i % 30 == 0 then collectgarbage() end
  end
end)

case("more code than a worker caches", function(run)
  local first = compile "return 'first'"
  for i = 1, 12 do
    same("first", run(first))
    same(500000 + i, run(compile(("return #%q + %d"):format(("x"):rep(500000), i))))
  end
end)
