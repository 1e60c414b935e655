-- An application that is split into the modules of spec/values/app/.
local case = ...
local same = require "spec.support.same"

local function app(name) return (require("spec.values.app." .. name)) end

local function echo(...) return ... end

case("a module and its functions come back as themselves", function(run)
  local shapes, double, report = app "shapes", app "double", app "report"
  for _, value in ipairs { shapes, shapes.box, shapes.Square, shapes.Square.area, double, report, report.area } do
    assert(rawequal(value, run(echo, value)))
  end
  same(8, run(double, 4))
end)

case("an instance of a public class, there and back", function(run)
  local Square = app("shapes").Square
  local square = run(function(small) return Square.new(small:area()) end, Square.new(3))
  assert(getmetatable(square) == Square and square:area() == 81)
end)

case("an instance of a private class, there and back", function(run)
  local shapes = app "shapes"
  assert(run(shapes.is_box, shapes.box(2, 3)))
  assert(shapes.is_box(run(shapes.box, 2, 3)))
end)

case("an instance whose private metatable has no methods", function(run)
  local shapes = app "shapes"
  assert(run(shapes.is_tag, shapes.tag "there"))
  assert(shapes.is_tag(run(shapes.tag, "back")))
end)

case("an instance of a class that a module keeps in a list", function(run)
  local kinds = app("shapes").kinds
  local back = run(echo, setmetatable({}, kinds[1]))
  assert(back.sides() == 3 and getmetatable(back) == kinds[1])
end)

case("instances of a module's Penlight classes", function(run)
  local shapes = app "shapes"
  local triangle = run(function(polygon) return shapes.Triangle(polygon.corners - 1) end, shapes.Polygon(4))
  assert(triangle.corners == 3 and getmetatable(triangle) == shapes.Triangle and triangle:is_a(shapes.Polygon))
end)

case("a script's subclass of a module's class", function(run)
  local Square = app("shapes").Square
  local Tile = setmetatable({}, Square)
  Tile.__index = Tile
  function Tile:price() return 2 * self:area() end
  same({ 18, true }, run(function(tile)
    return { tile:price(), getmetatable(Tile) == app("shapes").Square }
  end, setmetatable({ side = 3 }, Tile)))
end)

case("public and private sentinels, there and back", function(run)
  local store = app "store"
  same({ true, true, true }, run(function(row)
    return { row.a == store.DELETED, row.b == store.NULL, store.is_absent(row.c) }
  end, { a = store.DELETED, b = store.NULL, c = store.absent() }))
  local row = run(function() return { [store.DELETED] = store.NULL, store.absent() } end)
  assert(row[store.DELETED] == store.NULL and store.is_absent(row[1]))
end)

case("a module's constant instance keeps its identity until it is changed", function(run)
  local shapes = app "shapes"
  assert(run(function(square) return square == shapes.unit end, shapes.unit))
  shapes.unit.side = 5
  same(25, run(shapes.Square.area, shapes.unit))
end)

case("a closure that a module made still knows the module's private sentinel", function(run)
  local store = app "store"
  local find = store.finder { a = 1 }
  same({ 1, true }, run(function() return { find "a", store.is_absent(find "b") } end))
end)

case("a module's functions share its private state within a task", function(run)
  local store = app "store"
  local next_id = store.next_id
  same({ 1, 2, 3 }, run(function() return { next_id(), store.next_id(), app("store").next_id() } end))
end)

case("a module's plain data arrives as the script left it", function(run)
  local settings, store = app "settings", app "store"
  local defaults, log = store.defaults, store.log
  run(echo, settings, defaults, log)
  settings.depth, settings.paths[2], defaults.retries, log[1] = 2, "b", 9, "started"
  same({ 2, "b", 9, "started" }, run(function()
    return { settings.depth, settings.paths[2], defaults.retries, log[1] }
  end))
end)

case("a module's empty table comes back with what the task put in it", function(run)
  local log = app("store").log
  same({ "entry" }, run(function()
    log[1] = "entry"
    return log
  end))
end)

case("a function that the script added to a module", function(run)
  local shapes = app "shapes"
  function shapes.cube(side) return side * shapes.Square.new(side):area() end
  same(27, run(shapes.cube, 3))
end)

case("an object that a module made at run time, and keeps in a table", function(run)
  local account = app("store").open("ana", 50)
  same(50, run(function() return account.balance() end))
end)

case("an object that a module made at run time, in place of one made at load", function(run)
  local account = app("store").switch(70)
  same(70, run(function() return account.balance() end))
end)

case("an object that a module made in the task", function(run)
  local store = app "store"
  same({ 5, 6 }, { run(store.open, "bo", 5).balance(), run(store.switch, 6).balance() })
end)

case("a module's LPeg patterns, public and private", function(run)
  local words = app "words"
  local word = words.word
  same("ab", run(function() return word:match "ab cd" end))
  same({ "ab", "cd" }, run(words.split, "ab cd"))
  same({ "ef", "gh" }, run(words.splitter "ef gh"))
end)

case("a module that submits its own private functions", function(run)
  local shapes, report = app "shapes", app "report"
  same(12, report.measure_with(run, shapes.box(2, 3)))
  same(14, report.total_with(run, { shapes.box(2, 3), shapes.box(1, 1), shapes.unit }))
end)
