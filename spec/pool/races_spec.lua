local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

-- Seeds choose the settings and the delays; the scheduler chooses the rest. RACE_ROUNDS asks for more rounds.
local ROUNDS, THREADS = tonumber(os.getenv("RACE_ROUNDS")) or 60, 3
local POLICIES = { "block", "abort", "caller_runs", "discard", "discard_oldest" }

local function pick(list) return list[math.random(#list)] end

local function dawdle()
  if math.random(8) == 1 then return luapool.sleep(math.random() * 0.0003) end
  for _ = 1, math.random(0, 2000) do
    math.random()
  end
end

local function rounds(name, round)
  it(name, function()
    local threads <close> = luapool.fixed(THREADS)
    for seed = 1, ROUNDS do
      -- Runs `fn(thread)` on every thread at once and `meanwhile` here. Gives the threads' lists, joined.
      local function race(fn, meanwhile)
        local ready, start, racers, joined = luapool.channel(), luapool.channel(), {}, {}
        for thread = 1, THREADS do
          racers[thread] = threads:submit(function()
            math.randomseed(seed, thread)
            ready:send(true)
            start:receive()
            return fn(thread) or {}
          end)
          ready:receive()
        end
        start:close()
        if meanwhile then meanwhile() end
        for _, racer in ipairs(racers) do
          local list = racer:get(support.PATIENCE)
          table.move(list, 1, #list, #joined + 1, joined)
        end
        return joined
      end
      math.randomseed(seed)
      local ok, err = pcall(round, race)
      if not ok then error(("seed %d: %s"):format(seed, err), 0) end
    end
  end)
end

local function any_pool()
  local max = math.random(4)
  return luapool.new {
    core = math.random(0, max),
    max = max,
    queue = pick { 0, 1, 4, math.huge },
    grow = pick { "eager", "when_full" },
    on_full = pick(POLICIES),
    keep_alive = pick { 0, 0.0002, 60 },
  }
end

-- What a thread does to offer tasks that send their ids. A submit that raised leaves no future.
local function offer(pool, ran, count)
  return function(thread)
    local offers = {}
    for i = 1, count do
      local id = thread * 1000 + i
      local accepted, future = pcall(pool.submit, pool, pools.send, ran, id)
      if not accepted and future.kind ~= "rejected" then error(future) end
      offers[i] = { id = id, future = accepted and future }
      dawdle()
    end
    return offers
  end
end

-- In a terminated pool: each task ran as often as its status allows, and the counts are those of the futures.
local function audit(pool, offers, ran)
  local runs, counts = {}, { submitted = #offers, done = 0, cancelled = 0, rejected = 0, failed = 0 }
  for _, id in ipairs(pools.drain(ran)) do
    assert.is_nil(runs[id], "a task ran twice")
    runs[id] = true
  end
  for _, entry in ipairs(offers) do
    entry.status, entry.ran = entry.future and entry.future:status() or "rejected", runs[entry.id] or false
    counts[entry.status] = assert(counts[entry.status], "a task was stranded") + 1
    if entry.status ~= "cancelled" then assert.equal(entry.status == "done", entry.ran) end
  end
  pools.has(pool, counts)
  pools.has(pool, { state = "terminated", workers = 0, active = 0, queued = 0 })
end

describe("with several threads submitting,", function()
  rounds("a task that races with shutdown is either rejected or run", function(race)
    local pool, ran = any_pool(), luapool.channel()
    local offers = race(offer(pool, ran, 15), function()
      dawdle()
      pool:shutdown()
    end)
    assert.is_true(pool:await_termination(support.PATIENCE))
    audit(pool, offers, ran)
    pools.has(pool, { cancelled = 0 })
  end)

  rounds("a task that shutdown_now returns is cancelled and never ran", function(race)
    local pool, ran, returned = any_pool(), luapool.channel(), {}
    local offers = race(offer(pool, ran, 15), function()
      dawdle()
      for _, entry in ipairs(pool:shutdown_now()) do
        returned[entry.args[2]] = true
      end
    end)
    assert.is_true(pool:await_termination(support.PATIENCE))
    audit(pool, offers, ran)
    for _, entry in ipairs(offers) do
      if returned[entry.id] then assert.same({ "cancelled", false }, { entry.status, entry.ran }) end
    end
  end)

  rounds("no task is lost while the pool is being resized", function(race)
    local pool, ran = any_pool(), luapool.channel()
    local offers = race(offer(pool, ran, 15), function()
      for _ = 1, 10 do
        local max = math.random(4)
        pool:configure { core = math.random(0, max), max = max, queue = math.random(0, 3), on_full = pick(POLICIES) }
        dawdle()
      end
    end)
    for _, entry in ipairs(offers) do
      assert.is_true(not entry.future or entry.future:wait(support.PATIENCE))
    end
    pool:close()
    audit(pool, offers, ran)
  end)

  rounds("workers never outnumber the bound in force", function(race)
    local core, queue, gate = math.random(3), pick { 0, 2, 100 }, luapool.channel()
    local pool <close> = luapool.new { core = core, max = core + 2, queue = queue, on_full = "discard" }
    race(function() pools.submit_many(pool, 5, function() gate:receive() end) end)
    local stats = pool:stats()
    gate:close()
    assert.equal(queue == 100 and core or core + 2, stats.largest)
    assert.equal(math.max(0, 5 * THREADS - stats.largest - queue), stats.rejected)
  end)

  rounds("workers that time out together never take the count below core", function(race)
    local core = math.random(3)
    local pool <close> = luapool.new { core = core, max = 6, keep_alive = pick { 0, 0.0001, 0.001 } }
    pools.warm(pool, 6)
    local counts = race(function()
      local seen = {}
      for i = 1, 5 do
        dawdle()
        pool:submit(pools.noop):get(support.PATIENCE)
        seen[i] = pool:stats().workers
      end
      return seen
    end)
    assert.is_true(math.min(table.unpack(counts)) >= core)
    pools.reaches(pool, { workers = core })
  end)

  rounds("a task that arrives as the last worker times out still runs", function(race)
    local pool <close> = luapool.fixed(math.random(2), {
      core_timeout = true,
      keep_alive = pick { 1e-9, 0.00005, 0.0002 },
      queue = pick { 0, 1, math.huge },
    })
    race(function()
      for _ = 1, 5 do
        luapool.sleep(math.random() * 0.0004)
        pool:submit(pools.noop):get(support.PATIENCE)
      end
    end)
    pools.reaches(pool, { done = 5 * THREADS, workers = 0 })
  end)

  rounds("a cancel that races with the start wins or loses whole, and harms no other task", function(race)
    local pool, ran = luapool.fixed(math.random(2)), luapool.channel()
    local offers = race(function(thread)
      local own = {}
      for i = 1, 20 do
        local id = thread * 1000 + i
        own[i] = { id = id, future = pool:submit(pools.send, ran, id), won = false }
        dawdle()
        if math.random(3) > 1 then own[i].won = own[i].future:cancel(math.random(2) == 1) end
      end
      return own
    end)
    pool:close()
    audit(pool, offers, ran)
    for _, entry in ipairs(offers) do
      assert.equal(entry.won and "cancelled" or "done", entry.status)
    end
  end)

  rounds("only one of several cancels of a task is true", function(race)
    local pool <close> = luapool.fixed(2)
    local futures = pools.submit_many(pool, 10, pools.forever)
    local won = race(function()
      local own = {}
      for _, future in ipairs(futures) do
        if future:cancel() then own[#own + 1] = future end
      end
      return own
    end)
    assert.equal(10, #won)
    pools.has(pool, { cancelled = 10 })
  end)

  rounds("the pool terminates once, whoever shuts it down", function(race)
    local ended = luapool.channel()
    local pool = luapool.fixed(2, { terminated = function() ended:send(true) end })
    pools.submit_many(pool, math.random(0, 4), pools.noop)
    local counts = race(function()
      dawdle()
      pool[pick { "shutdown", "shutdown_now", "close" }](pool)
      return { pool:await_termination(support.PATIENCE) and #ended }
    end)
    assert.same({ 1, 1, 1 }, counts)
  end)
end)

describe("two tasks that arrive as a worker stops looking for work", function()
  it("both start, though one waits for the other", function()
    local pool <close>, meeting = luapool.fixed(2), luapool.channel(0)
    pools.warm(pool, 2)
    for _ = 1, 10 * ROUNDS do
      pool:submit(pools.noop):get()
      dawdle()
      local first = pool:submit(meeting.receive, meeting, support.PATIENCE)
      pool:execute(meeting.send, meeting, true, support.PATIENCE)
      assert.is_true((first:get()))
    end
  end)
end)
