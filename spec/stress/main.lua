-- A stress run is a series of rounds. In each, several threads act at random on one new pool; once that has
-- terminated, its stats must agree with the ledger. The seed fixes every choice, but not the threads' timing.
local driver = require "spec.stress.driver"
local ledger = require "ledger"
local luapool = require "luapool"
local plan = require "spec.stress.plan"

local function setting(text, name, default)
  if (text or "") == "" then return default end
  return tonumber(text) or error(("%s must be a number, not '%s'"):format(name, text), 0)
end

local arguments = { ... }
local seconds = setting(arguments[1], "STRESS_SECONDS", 60)
local most_tasks = setting(arguments[2], "STRESS_TASKS", math.huge)
local seed = setting(arguments[3], "SEED", math.random(1 << 30))

local STATUSES = { "done", "failed", "cancelled", "rejected", "expired" }
local CREW = 3 -- threads that drive a pool, besides this one
local ROUND_SECONDS = 0.5

-- With only some of the actions in a round, rare combinations get their turn.
local function new_round()
  local flood = plan.one_in(4)
  local actions = { flood and "burst" or "plain" }
  for _, name in ipairs(driver.ACTIONS) do
    if plan.one_in(2) then table.insert(actions, name) end
    if flood then table.insert(actions, "burst") end
  end
  return {
    pool = luapool.new(plan.pool(flood)),
    exchange = luapool.channel(4),
    flood = flood,
    actions = actions,
    steps = math.random(10, flood and 60 or 150),
    shuts_down = plan.one_in(2),
    deadline = luapool.now() + ROUND_SECONDS,
  }
end

local function expect(holds, problem, ...)
  if not holds then error(problem:format(...), 0) end
end

-- The counts must match exactly, but for the tickets whose end nobody saw.
local function audit(pool)
  -- A thread that was starved long enough to count as stuck may outlive its pool, and so may a C callback.
  while pool:stats().stuck > 0 or ledger.owes_callbacks() do luapool.sleep(0.001) end
  local stats, seen = pool:stats(), ledger.audit()
  local settled, unexplained = 0, 0
  for _, status in ipairs(STATUSES) do
    expect(stats[status] >= seen[status], "%d futures were %s, and stats has %d", seen[status], status, stats[status])
    settled, unexplained = settled + stats[status], unexplained + stats[status] - seen[status]
  end
  expect(unexplained <= seen.queued, "stats has %d outcomes too many", unexplained - seen.queued)
  expect(settled == stats.submitted, "%d were submitted, and %d settled", stats.submitted, settled)
  for _, field in ipairs { "workers", "active", "queued", "scheduled" } do
    expect(stats[field] == 0, "a terminated pool has %s = %d", field, stats[field])
  end
  return stats
end

-- One closure for the whole run. A new one each round would slowly fill the crew's code caches, and pass for a leak.
local function assist(round, own_seed)
  xpcall(driver.run, function(err) ledger.fail(debug.traceback(tostring(err))) end, round, own_seed, false)
end

local function play(crew, number)
  math.randomseed(seed, number)
  local round, others = new_round(), {}
  for i = 1, math.random(CREW) do others[i] = crew:submit(assist, round, math.random(0)) end
  driver.run(round, math.random(0), true)
  for _, other in ipairs(others) do other:get() end
  round.pool:close()
  return audit(round.pool)
end

local function resident_mib()
  local status <close> = assert(io.open("/proc/self/status"))
  return status:read("a"):match("VmRSS:%s*(%d+)") / 1024
end

local crew <close> = luapool.fixed(CREW)
local start, rounds, totals = luapool.now(), 0, { submitted = 0 }
local interval = math.min(seconds / 5, 10)
local report_at = interval
print("seed " .. seed)
repeat
  rounds = rounds + 1
  local stats = play(crew, rounds)
  totals.submitted = totals.submitted + stats.submitted
  for _, status in ipairs(STATUSES) do totals[status] = (totals[status] or 0) + stats[status] end
  collectgarbage()
  local elapsed = luapool.now() - start
  local over = elapsed >= seconds or totals.submitted >= most_tasks
  if over or elapsed >= report_at then
    report_at = elapsed + interval
    print(("%5.0f s %7d rounds %11d tasks %8.1f MiB resident"):format(
      elapsed, rounds, totals.submitted, resident_mib()))
  end
until over

local outcomes = {}
for i, status in ipairs(STATUSES) do outcomes[i] = totals[status] .. " " .. status end
print("passed: " .. table.concat(outcomes, ", "))
