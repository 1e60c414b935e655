-- The bar that `progress = true` draws on a terminal's stderr.

---@type luapool.Core
local core = ...

local REDRAW_SECONDS, WIDEST, NARROWEST = 0.1, 24, 5

---@param seconds number
---@return string
local function clock(seconds)
  local whole = math.floor(math.min(seconds, 1e9) + 0.5)
  if whole < 3600 then return string.format("%d:%02d", whole // 60, whole % 60) end
  return string.format("%d:%02d:%02d", whole // 3600, whole // 60 % 60, whole % 60)
end

---@param rate number
---@return string
local function per_second(rate)
  if rate >= 1e6 then return string.format("%.1fM/s", rate / 1e6) end
  if rate >= 1e4 then return string.format("%.0fk/s", rate / 1e3) end
  return string.format(rate >= 100 and "%.0f/s" or "%.1f/s", rate)
end

---@param done integer
---@param total? integer
---@param elapsed number
---@return string
local function describe(done, total, elapsed)
  local rate = done > 0 and done / elapsed or 0
  if not total then return string.format("%d done  %s  %s elapsed", done, per_second(rate), clock(elapsed)) end
  local share = total > 0 and done / total or 1
  local left = rate > 0 and clock((total - done) / rate) or "?"
  local time = done == total and "in " .. clock(elapsed) or left .. " left"
  local figures = string.format("%3d%%  %d/%d  %s  %s", math.floor(share * 100), done, total, per_second(rate), time)
  -- The bar gives way to the figures, whose room is that of their widest form so that it holds still.
  local width = math.min(WIDEST, (core.terminal_columns() or 0) - 2 * #tostring(total) - 33)
  if width < NARROWEST then return figures end
  local filled = math.floor(share * width)
  return "[" .. string.rep("#", filled) .. string.rep(".", width - filled) .. "] " .. figures
end

---@param total? integer
---@return fun(done: integer) update
---@return fun() finish
return function(total)
  local start, drawn_at, latest, finished = core.now(), -math.huge, 0, false
  ---@param ending string
  local function draw(ending)
    drawn_at = core.now()
    -- Wrapping is off meanwhile: on a narrow terminal each redraw would take a new line.
    core.write_stderr("\r\27[?7l" .. describe(latest, total, drawn_at - start) .. "\27[K\27[?7h" .. ending)
  end
  local function update(done)
    latest = done
    if core.now() - drawn_at >= REDRAW_SECONDS then draw("") end
  end
  local function finish()
    if not finished then draw("\n") end
    finished = true
  end
  draw("")
  return update, finish
end
