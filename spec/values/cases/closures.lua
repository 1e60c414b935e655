local case = ...
local same = require "spec.support.same"

local function counter(count)
  return function()
    count = count + 1
    return count
  end
end

case("two helpers share one local counter", function(run)
  local count = 10
  local function bump() count = count + 1 end
  local function read() return count end
  same({ 12, 12 }, run(function()
    bump()
    bump()
    return { read(), count }
  end))
end)

case("closures in different arguments share a local that is still nil", function(run)
  local slot
  same("set", run(function(set, holder)
    set("set")
    return holder.get()
  end, function(value) slot = value end, { get = function() return slot end }))
end)

case("closures that a task returns still share their local", function(run)
  local set, get = run(function()
    local slot = 1
    return function(value) slot = value end, function() return slot end
  end)
  set(7)
  same(7, get())
end)

case("mutually recursive local functions", function(run)
  local is_odd
  local function is_even(n) return n == 0 or is_odd(n - 1) end
  function is_odd(n) return n ~= 0 and is_even(n - 1) end
  same({ true, false }, { run(is_even, 100), run(is_odd, 100) })
end)

case("a recursive function is its own upvalue", function(run)
  local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end
  local function is_me(fn) return fn == is_me end
  same(610, run(fib, 15))
  assert(run(is_me, is_me))
end)

case("two closures of one function stay apart", function(run)
  local low, high = counter(0), counter(100)
  same({ 1, 101, 2 }, run(function() return { low(), high(), low() } end))
  same({ 6, 51 }, { run(counter(5)), run(counter(50)) })
end)

case("closures that capture nothing keep their identity", function(run)
  local function make() return function() return type end end
  local a, b = make(), make()
  same({ true, false }, run(function(x, y, z) return { x == y, x == z } end, a, a, b))
end)

case("each submit sees the value that a local has then", function(run)
  local n
  local function read() return n end
  for i = 1, 3 do
    n = i
    same(i, run(read))
  end
end)

case("a class defined in the script, with inheritance and operators", function(run)
  local Point = {}
  Point.__index = Point
  function Point.new(x) return setmetatable({ x = x }, Point) end
  function Point.__add(a, b) return Point.new(a.x + b.x) end
  function Point:describe() return "at " .. self.x end
  local Pixel = setmetatable({ __add = Point.__add }, Point)
  Pixel.__index = Pixel
  local sum, is_point = run(function(a, b)
    return a + b, getmetatable(a) == Point and getmetatable(getmetatable(b)) == Point
  end, Point.new(1), setmetatable({ x = 2 }, Pixel))
  same({ "at 3", true, "at 6" }, { sum:describe(), is_point, (sum + sum):describe() })
end)

case("a callable table as the task", function(run)
  same(12, run(setmetatable({ factor = 3 }, { __call = function(self, n) return self.factor * n end }), 4))
end)

case("a closure made in a suspended coroutine", function(run)
  local read = coroutine.wrap(function()
    local inside = 42
    coroutine.yield(function() return inside end)
  end)()
  same(42, run(read))
end)

case("a chain of fifty thousand closures", function(run)
  local chain = function(n) return n end
  for _ = 1, 50000 do
    local inner = chain
    chain = function(n) return inner(n + 1) end
  end
  same(50000, run(chain, 0))
end)

case("errors keep their file, line and variable names", function(run)
  local absent = false
  local function message() return select(2, pcall(function() return absent.field end)) end
  same(message(), run(message))
end)
