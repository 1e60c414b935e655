-- The random choices that shape one round of a stress run.
local random = math.random

local plan = {}

function plan.pick(list) return list[random(#list)] end
local pick = plan.pick

function plan.one_in(n) return random(n) == 1 end
local one_in = plan.one_in

-- What `configure` takes. A flood needs a long queue, or it would measure nothing but thread switches.
function plan.sizing(flood)
  local max = random(4)
  return {
    max = max,
    core = random(0, max),
    keep_alive = pick { 0.0001, 0.002, 60 },
    core_timeout = one_in(3),
    queue = pick(flood and { 10000, 10000, math.huge } or { 0, 1, 2, 16, 200, math.huge }),
    on_full = pick { "block", "abort", "caller_runs", "discard", "discard_oldest" },
  }
end

function plan.pool(flood)
  local options = plan.sizing(flood)
  options.grow = pick { "when_full", "eager" }
  options.memory_limit = 4 << 20
  options.time_limit = one_in(6) and pick { 0.002, 10 } or nil
  if flood then return options end
  options.reset = one_in(10) and "fresh" or nil
  options.max_tasks = one_in(6) and random(50) or nil
  options.queue_bytes = one_in(6) and 2000 or nil
  for _, hook in ipairs { "init", "before", "after", "terminated" } do
    options[hook] = one_in(5) and load "" or nil
  end
  return options
end

function plan.task_options()
  return {
    priority = one_in(2) and random(-2, 2) or nil,
    delay = one_in(5) and random() * 0.003 or nil,
    start_within = one_in(5) and 1e-6 + random() * 0.001 or nil,
    time_limit = one_in(5) and 1e-6 + random() * 0.002 or nil,
    name = one_in(5) and "named" or nil,
  }
end

return plan
