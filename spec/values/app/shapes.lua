-- Classes: one public, one private, one reached only through a list, one made by a library.
local class = require "pl.class"

local shapes = {}

shapes.Square = {}
shapes.Square.__index = shapes.Square
function shapes.Square.new(side) return setmetatable({ side = side }, shapes.Square) end
function shapes.Square:area() return self.side * self.side end

local Box = {}
Box.__index = Box
function Box:area() return self.width * self.height end
function shapes.box(width, height) return setmetatable({ width = width, height = height }, Box) end
function shapes.is_box(value) return getmetatable(value) == Box end

local Tag = { __name = "tag" }
function shapes.tag(text) return setmetatable({ text = text }, Tag) end
function shapes.is_tag(value) return getmetatable(value) == Tag end

shapes.kinds = { { __index = { sides = function() return 3 end } } }

shapes.Polygon = class()
function shapes.Polygon:_init(corners) self.corners = corners end
shapes.Triangle = class(shapes.Polygon)

shapes.unit = shapes.Square.new(1)

return shapes
