-- A module that submits its own private functions, and builds on the others.
local shapes = require "spec.values.app.shapes"
local double = require "spec.values.app.double"

local report = { area = shapes.Square.area }

local function measure(shape) return shapes.is_box(shape) and double(shape:area()) or 0 end

function report.measure_with(run, shape) return run(measure, shape) end

function report.total_with(run, list)
  return run(function()
    local total = 0
    for _, shape in ipairs(list) do total = total + measure(shape) end
    return total
  end)
end

return report
