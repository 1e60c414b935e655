-- Plays one scenario recorded from the JDK's ThreadPoolExecutor, and raises at the first step that differs.
local luapool = require "luapool"
local support = require "spec.support"

local function expect(what, expected, actual)
  if expected ~= actual then error(("%s: the JDK has %s, luapool %s"):format(what, expected, actual), 0) end
end

-- On a worker it blocks until its gate closes; on the submitter it returns at once.
local function task(id, started, gate)
  if luapool.worker_id() == 0 then return "caller_ran" end
  started:send(id)
  gate:receive()
end

local function outcome_of(accepted, future)
  if not accepted then return future.kind or tostring(future) end
  local status = future:status()
  if status == "rejected" then return "discarded" end
  return status == "done" and future:get() or "accepted"
end

local operations = {}

function operations.submit(run, step)
  local gate = luapool.channel()
  local accepted, future = pcall(run.pool.submit, run.pool, task, step.id, run.started, gate)
  expect("outcome", step.outcome, outcome_of(accepted, future))
  local evicted = {}
  for id, other in pairs(run.admitted) do
    if other:status() == "rejected" then evicted[#evicted + 1], run.admitted[id] = id, nil end
  end
  expect("evicted", tostring(step.evicted or ""), table.concat(evicted, ","))
  if accepted then run.futures[step.id], run.gates[step.id] = future, gate end
  if step.outcome == "accepted" then run.admitted[step.id] = future end
end

function operations.release(run, step) run.gates[step.id]:close() end

function operations.cancel(run, step) expect("result", step.result, run.futures[step.id]:cancel()) end

function operations.set_core(run, step) run.pool:configure { core = step.n } end

function operations.set_max(run, step) run.pool:configure { max = step.n } end

function operations.prestart(run, step) expect("result", step.result, run.pool:prestart()) end

function operations.shutdown(run) run.pool:shutdown() end

function operations.shutdown_now(run, step)
  local ids = {}
  for i, entry in ipairs(run.pool:shutdown_now()) do
    ids[i] = entry.args[1]
    expect("the future of a returned task", "cancelled", run.futures[ids[i]]:status())
  end
  expect("returned", table.concat(step.returned, ","), table.concat(ids, ","))
end

local function describe(pool, running)
  return ("%s, workers %d, active %d, queued %d, largest %d, running [%s]"):format(
    pool.state, pool.workers, pool.active, pool.queued, pool.largest, table.concat(running, ","))
end

local function observe(run)
  while #run.started > 0 do
    run.begun[select(2, run.started:receive())] = true
  end
  local running = {}
  for id in pairs(run.begun) do
    if not run.futures[id]:stopped(0) then running[#running + 1] = id end
  end
  table.sort(running)
  return describe(run.pool:stats(), running)
end

-- The recorded state must be reached, and still be there after the workers have had a turn.
local function settle(run, after)
  local expected, deadline, matches = describe(after, after.running), luapool.now() + support.PATIENCE, 0
  while true do
    local actual = observe(run)
    matches = actual == expected and matches + 1 or 0
    if matches == 2 then return end
    if luapool.now() > deadline then expect("at rest", expected, actual) end
    luapool.sleep(0.0002)
  end
end

-- Gives the number of steps that matched.
return function(scenario)
  local pool <close> = luapool.new {
    core = scenario.core,
    max = scenario.max,
    queue = scenario.queue < 0 and math.huge or scenario.queue,
    on_full = scenario.policy,
    grow = "when_full",
    keep_alive = 3600,
  }
  local _ <close> = setmetatable({}, { __close = function() pool:shutdown_now() end })
  local run = { pool = pool, started = luapool.channel(), begun = {}, futures = {}, gates = {}, admitted = {} }
  local matched = 0
  for number, step in ipairs(scenario.steps) do
    local ok, err = pcall(operations[step.op], run, step)
    if ok then ok, err = pcall(settle, run, step.after) end
    if not ok then error(("seed %d, step %d (%s): %s"):format(scenario.seed, number, step.op, err), 0) end
    matched = matched + 1
  end
  return matched
end
