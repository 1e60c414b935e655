-- Draws the Mandelbrot set as a PPM image, a row to an item. Rows through the set cost far more than those
-- beside it, which the adaptive chunks even out; each row is written as soon as its turn comes.
-- Usage: lua5.4 examples/mandelbrot.lua [file [width]]      (by default, mandelbrot.ppm and 900)
local luapool = require "luapool"

local ITERATIONS = 300
local CENTRE, SPAN = -0.7, 3.6 -- along the real axis

---@param message string
local function fail(message)
  io.stderr:write("mandelbrot: ", message, "\n")
  os.exit(1, true)
end

local path, width = arg[1] or "mandelbrot.ppm", math.tointeger(tonumber(arg[2] or 900))
if not width or width < 2 then fail("the width must be a whole number, 2 or more") end
local height = width * 2 // 3

---@param real number
---@param imaginary number
---@return string pixel Red, green and blue; black inside the set.
local function colour(real, imaginary)
  local x, y = 0.0, 0.0
  for step = 1, ITERATIONS do
    x, y = x * x - y * y + real, 2 * x * y + imaginary
    if x * x + y * y > 256 then
      local smooth = math.max(0, step + 1 - math.log(math.log(x * x + y * y) / 2, 2))
      local light = smooth / (smooth + 14)
      return string.char(math.floor(255 * light ^ 1.6), math.floor(255 * light ^ 1.2), math.floor(255 * light ^ 0.6))
    end
  end
  return "\0\0\0"
end

---@param row integer
---@return string pixels
local function draw_row(row)
  local pixels, scale = {}, SPAN / width
  for column = 1, width do
    pixels[column] = colour(CENTRE + (column - (width + 1) / 2) * scale, ((height + 1) / 2 - row) * scale)
  end
  return table.concat(pixels)
end

local rows = {}
for row = 1, height do
  rows[row] = row
end

---@generic T
---@param result? T
---@param problem? string
---@return T
local function check(result, problem) return result or fail("cannot write the image: " .. problem) end

local file = check(io.open(path, "wb"))
local pool <close> = luapool.new()
check(file:write(("P6\n%d %d\n255\n"):format(width, height)))
for _, pixels in pool:imap(draw_row, rows, { progress = true }) do
  check(file:write(pixels))
end
check(file:close())
print(("wrote %s, %d by %d"):format(path, width, height))
