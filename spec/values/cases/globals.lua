-- luacheck: globals LIMIT UNSET FLAG STOCK ALIAS TOTAL Account List scale clamp ping pong json
local case = ...
local same = require "spec.support.same"

case("a global constant and a global helper", function(run)
  LIMIT = 10
  function clamp(n) return math.min(n, LIMIT) end
  function scale(n) return clamp(n) * 2 end
  same(20, run(function(n) return scale(n) end, 99))
  same(6, run(scale, 3))
end)

case("a global that is unset, false, changed or removed", function(run)
  local function read() return LIMIT or 100, FLAG end
  same({ 100 }, { run(read) })
  LIMIT, _G.FLAG = 1, false
  same({ 1, false }, { run(read) })
  LIMIT = 2
  same(2, (run(read)))
  LIMIT = nil
  same(100, (run(read)))
end)

case("mutually recursive global functions", function(run)
  function ping(n) return n == 0 and "ping" or pong(n - 1) end
  function pong(n) return n == 0 and "pong" or ping(n - 1) end
  same("pong", run(ping, 5))
end)

case("a global that only a nested function or an argument reads", function(run)
  LIMIT, TOTAL = 7, 8
  same(15, run(function(get)
    return (function() return (function() return LIMIT end)() end)() + get[1]()
  end, { function() return TOTAL end }))
end)

case("a global table is the same table under each of its names", function(run)
  STOCK = { 1 }
  ALIAS = STOCK
  local captured = STOCK
  assert(run(function(argument) return STOCK == ALIAS and STOCK == captured and STOCK == argument end, STOCK))
end)

case("a task and its helpers see each other's changes to a global", function(run)
  TOTAL = 1
  function scale(factor) TOTAL = TOTAL * factor end
  same(15, run(function()
    TOTAL = TOTAL + 2
    scale(5)
    return TOTAL
  end))
end)

case("a global class and a global module", function(run)
  json = require "cjson"
  Account = {}
  Account.__index = Account
  function Account.open(sum) return setmetatable({ sum = sum }, Account) end
  function Account:report() return json.encode { self.sum } end
  same("[5]", run(function() return Account.open(5) end):report())
end)

case("a global read as a field of _G or _ENV", function(run)
  _G.LIMIT, _G.TOTAL, _G.FLAG = 1, 2, 3
  local G = _G
  same({ 1, 2, 3 }, run(function() return { _G.LIMIT, _ENV["TOTAL"], G.FLAG } end))
end)

case("a closure that a task returns keeps the globals that the task set", function(run)
  same(9, run(function()
    TOTAL = 9
    return function() return TOTAL end
  end)())
end)

case("globals under pl.strict", function(run)
  require "pl.strict"
  rawset(_G, "LIMIT", 10)
  rawset(_G, "clamp", function(n) return math.min(n, LIMIT) end)
  same(10, run(function(n) return n < 0 and UNSET or clamp(n) end, 99))
end)

case("looking for globals never calls the __index of _G", function(run)
  local lookups = 0
  setmetatable(_G, { __index = function() lookups = lookups + 1 end })
  same(1, run(function(n) return n or UNSET end, 1))
  same(0, lookups)
end)

case("globals that _G inherits from a table", function(run)
  setmetatable(_G, { __index = { LIMIT = 4 } })
  same(4, run(function() return LIMIT end))
end)

case("a global that Penlight has loaded on demand", function(run)
  require "pl"
  local list = List { 3, 1 }
  assert(run(function() return List { 2 }:extend(list):sort() end) == List { 1, 2, 3 })
end)
