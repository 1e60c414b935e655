-- Runs a suite of workloads side by side and prints medians and ratios. Every run is a process of its own,
-- and the sides of a workload take turns, so that they meet the same machine.
--
--   run.lua SUITE                 the whole suite
--   run.lua SUITE WORKLOAD SIDE   one run, which prints its figure
local luapool = require "luapool"

---Sets a side up. What it returns does a batch of work, checks it, and gives the number of operations;
---a second result is a figure that it measured itself.
---@alias bench.Side fun(workers: integer): fun(): integer, number?

---@class bench.Workload
---@field name string
---@field unit? string What the figures are; by default microseconds for each operation.
---@field target? number The least ratio of the best peer's figure to luapool's.
---@field limit? number The highest figure for luapool.
---@field workers? integer In place of WORKERS.
---@field wrap? string A shell command around each run; %s is the run.
---@field sides [string, bench.Side|string][] luapool first. A string is a command that prints the figure.
---@field references? [string, string][] Shown, but no peer.

local WARM_SECONDS, TIMED_SECONDS = 0.1, 0.3
local suite_name, chosen_workload, chosen_side = ...
local suite = dofile("bench/" .. suite_name .. ".lua") --[[@as bench.Workload[] ]]
local build, default_workers = os.getenv("BUILD") or "build", math.tointeger(tonumber(os.getenv("WORKERS") or 2))

---@param batch fun(): integer, number?
---@param seconds number
---@return number figure
local function repeat_for(batch, seconds)
  local start, operations = luapool.now(), 0
  local own_figure
  repeat
    local count, figure = batch()
    operations, own_figure = operations + count, figure
  until luapool.now() - start >= seconds
  return own_figure or (luapool.now() - start) / operations * 1e6
end

if chosen_side then
  local workload = suite[tonumber(chosen_workload)]
  local batch = workload.sides[tonumber(chosen_side)][2](workload.workers or default_workers)
  repeat_for(batch, WARM_SECONDS)
  print(repeat_for(batch, tonumber(os.getenv("SECONDS_TIMED")) or TIMED_SECONDS))
  os.exit(0)
end

---@param workload bench.Workload
---@param command string
---@return number
local function measure(workload, command)
  local workers = workload.workers or default_workers
  command = command:gsub("%$(%u+)", { BUILD = build, WORKERS = workers })
  local pipe = assert(io.popen(("export UV_THREADPOOL_SIZE=%d; " .. (workload.wrap or "%s")):format(workers, command)))
  local figure = tonumber(pipe:read("a"))
  assert(pipe:close() and figure, "a run failed: " .. command)
  return figure
end

---@param figures number[]
---@return number
local function median(figures)
  table.sort(figures)
  return (figures[(#figures + 1) // 2] + figures[#figures // 2 + 1]) / 2
end

---@param figure number
---@return string
local function show(figure) return (figure >= 100 and "%.0f" or "%.3g"):format(figure) end

---@param index integer
---@param workload bench.Workload
local function compare(index, workload)
  local figures, others, best = {}, {}, math.huge
  for _ = 1, tonumber(os.getenv("ROUNDS")) or 7 do
    for number, side in ipairs(workload.sides) do
      local command = type(side[2]) == "string" and side[2]
        or ("$BUILD/lua bench/run.lua %s %d %d"):format(suite_name, index, number)
      figures[number] = figures[number] or {}
      table.insert(figures[number], measure(workload, command))
    end
  end
  local ours = median(figures[1])
  for number = 2, #figures do
    best = math.min(best, median(figures[number]))
    others[#others + 1] = workload.sides[number][1] .. " " .. show(median(figures[number]))
  end
  for _, reference in ipairs(workload.references or {}) do
    others[#others + 1] = ("(%s %s)"):format(reference[1], show(measure(workload, reference[2])))
  end
  local goal = workload.target and workload.target .. "x" or workload.limit and "<= " .. workload.limit or ""
  local missed = (workload.target and best / ours < workload.target) or (workload.limit and ours > workload.limit)
  print(("%-34s %-7s %8s %8s %8s %-6s %s"):format(workload.name, workload.unit or "us", show(ours),
    best < math.huge and show(best / ours) .. "x" or "", goal, missed and "MISSED" or "", table.concat(others, ", ")))
  io.stdout:flush()
end

print(("%d workers on %d CPUs; medians of %s runs"):format(default_workers, luapool.cpus(), os.getenv("ROUNDS") or 7))
print(("%-34s %-7s %8s %8s %8s %-6s %s"):format("workload", "unit", "luapool", "ratio", "target", "", "others"))
for index, workload in ipairs(suite) do
  if workload.name:find(os.getenv("ONLY") or "") then compare(index, workload) end
end
