-- luapool.metrics: the live pools in Prometheus's text format.

---@type luapool.Core
local core = ...
local metrics = {}

local STATUSES = { "done", "failed", "cancelled", "rejected", "expired" }
local GAUGES = {
  { "workers", "workers", "Workers that the pool has." },
  { "active", "active_workers", "Workers that are running a task." },
  { "largest", "largest_workers", "The most workers that the pool has had." },
  { "max", "max_workers", "The most workers that the pool may have." },
  { "stuck", "stuck_workers", "Threads in a task that could not be stopped." },
  { "queued", "queued_tasks", "Tasks waiting for a worker." },
  { "scheduled", "scheduled_tasks", "Tasks waiting for their time or for another task." },
  { "watched_bytes", "watched_bytes", "Bytes that a reset compares." },
}
local TIMINGS = {
  { "wait", "Time from the queue to a worker." },
  { "run", "Time that a task ran." },
  { "reset", "Time to reset a state, sampled." },
}

---A label's value must be UTF-8, with three characters escaped. Other controls are replaced.
---@param text string
---@return string
local function escape(text)
  while true do
    local valid, bad = utf8.len(text)
    if valid then break end
    text = string.sub(text, 1, bad - 1) .. "\u{FFFD}" .. string.sub(text, bad + 1)
  end
  return (string.gsub(text, '[\0-\31\127\\"]', function(character)
    return character == "\n" and "\\n" or string.find(character, '[\\"]') and "\\" .. character or "\u{FFFD}"
  end))
end

---Pools that share a name are told apart by an `id`, since no two series may have the same labels.
---@param pools luapool.CensusEntry[]
---@return string[]
local function labels_of(pools)
  local labels, uses = {}, {}
  for i, pool in ipairs(pools) do
    labels[i] = string.format('pool="%s"', escape(pool.name))
    uses[labels[i]] = (uses[labels[i]] or 0) + 1
  end
  for i, pool in ipairs(pools) do
    if uses[labels[i]] > 1 then labels[i] = string.format('%s,id="%d"', labels[i], pool.id) end
  end
  return labels
end

---@return string
function metrics.metrics()
  local pools, lines = core.census(), {}
  local labels = labels_of(pools)

  ---@param name string
  ---@param kind string
  ---@param help string
  ---@param samples fun(pool: table, add: fun(value: number, more_labels: string?))
  local function family(name, kind, help, samples)
    lines[#lines + 1] = string.format("# HELP luapool_%s %s\n# TYPE luapool_%s %s\n", name, help, name, kind)
    for i, pool in ipairs(pools) do
      samples(pool, function(value, more_labels)
        local number = math.type(value) == "integer" and value or string.gsub(string.format("%.6g", value), ",", ".")
        lines[#lines + 1] = string.format("luapool_%s{%s%s} %s\n", name, labels[i], more_labels or "", number)
      end)
    end
  end

  for _, gauge in ipairs(GAUGES) do
    family(gauge[2], "gauge", gauge[3], function(pool, add) add(pool[gauge[1]]) end)
  end
  family("tasks_submitted_total", "counter", "Tasks offered to the pool.", function(pool, add) add(pool.submitted) end)
  family("tasks_total", "counter", "Tasks that have settled, by status.", function(pool, add)
    for _, status in ipairs(STATUSES) do
      add(pool[status], string.format(',status="%s"', status))
    end
  end)
  for _, timing in ipairs(TIMINGS) do
    family(timing[1] .. "_seconds", "summary", timing[2], function(pool, add)
      add(pool[timing[1]].p50, ',quantile="0.5"')
      add(pool[timing[1]].p99, ',quantile="0.99"')
      add(pool[timing[1]].max, ',quantile="1"')
    end)
  end
  return table.concat(lines)
end

return metrics
