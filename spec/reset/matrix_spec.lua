local leaks = require "spec.support.leaks"
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

local error, exit = error, os.exit -- a task may have removed the globals

-- Runs `dirty` in a task that then calls `finish`, and `see` in the next task on the same state.
local function after(status, finish, options, stop)
  return function(dirty, see, dirtied)
    local run <close>, builds = reset.counting_worker { init = options.init, memory_limit = options.memory_limit }
    local future = run.pool:submit(function()
      dirty()
      finish()
    end)
    local _, inside = assert(dirtied:receive(support.PATIENCE))
    if stop then stop(future) end
    assert(future:wait(support.PATIENCE))
    assert.equal(status, future:status())
    local seen = run(see)
    assert.equal(1, #builds)
    return inside, seen
  end
end

local function nothing() end

local function exhaust_memory()
  local chain
  while true do chain = { chain, 2, 3, 4, 5, 6, 7, 8 } end
end

local function spin()
  while true do end
end

local function under_caller_runs(dirty, see, dirtied)
  local run <close>, builds = reset.counting_worker { queue = 0, on_full = "caller_runs" }
  support.occupy(run.pool)
  run(dirty)
  local seen = run(see)
  assert.equal(0, run(luapool.worker_id))
  assert.equal(2, #builds)
  return select(2, dirtied:receive(0)), seen
end

local function between_items(dirty, see, dirtied)
  local run <close>, builds = reset.counting_worker()
  local results = run.pool:map(function(step)
    if step == "see" then return see() end
    dirty()
  end, { "dirty", "see" }, { chunk = 2 })
  assert.equal(1, #builds)
  return select(2, dirtied:receive(0)), results[2]
end

local function load_app() require "app" end

local situations = {
  { "after a task that returned", after("done", nothing, {}) },
  { "after a task that returned, with the module loaded by init", after("done", nothing, { init = load_app }) },
  { "after a task that failed", after("failed", function() error("boom") end, {}) },
  { "after a task that called os.exit", after("failed", function() exit(1) end, {}) },
  { "after a task that was cancelled", after("cancelled", spin, {}, function(future) future:cancel() end) },
  { "after a task that ran out of memory", after("failed", exhaust_memory, { memory_limit = 1 << 20 }) },
  { "under caller_runs", under_caller_runs },
  { "between the items of a map", between_items },
}

describe("nothing is left", function()
  local modules
  setup(function() modules = reset.modules(leaks.modules) end)
  teardown(function() modules:remove() end)

  -- What `see` gives in a state that has run nothing else.
  local function pristine(see)
    local run <close> = reset.worker()
    return run(see)
  end

  for _, situation in ipairs(situations) do
    local title, observe = table.unpack(situation)
    describe(title .. " of", function()
      for _, case in ipairs(leaks.cases) do
        it(case.name, function()
          local leave, see, dirtied = case.leave, case.see, luapool.channel()
          local inside, seen = observe(function()
            leave()
            dirtied:send(see())
          end, see, dirtied)
          local expected = pristine(see)
          assert.not_equal(expected, inside) -- or the case shows nothing
          assert.equal(expected, seen)
        end)
      end
    end)
  end
end)
