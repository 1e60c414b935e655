-- The steps of a trial. They run once with the fault, when each must either give the right answers or raise an
-- error that names the fault. Then they run without it, in the same state and on the same pool, and must succeed.
local luapool, pool

-- Lua makes the metatable of its long buffers on first use, and never mends one that it could not finish.
assert(("x"):rep(1 << 16))

local function expect(expected, actual)
  if expected ~= actual then error(("wrong answer: %s in place of %s"):format(actual, expected), 2) end
end

-- For a future that is meant to end as `kind`. Gives its error.
local function ends(kind, future)
  local ok, err = future:try()
  expect(false, ok)
  if err.kind ~= kind then error(err, 0) end
  return err
end

local function step(body)
  return function()
    luapool = require "luapool"
    pool = pool or luapool.new {
      max = 1,
      name = "trial",
      keep = { "utf8" },
      init = function()
        warn "@on"
        rawset(_G, "READY", true)
      end,
      after = function(info) return info.name end,
    }
    pool:cancel_all() -- what a step that raised has left
    body()
  end
end

local function closures()
  _ENV.RATE = 3
  local total, cycle = 1, { text = ("x"):rep(40000) }
  cycle.self = cycle
  local function add(n) total = total + n * _ENV.RATE end
  local sum, copy, read = pool:submit(function(n)
    add(n)
    return total, cycle, function() return total end
  end, 2):get()
  expect(7, sum)
  expect(7, read())
  expect(copy, copy.self)
  expect(cycle.text, copy.text)
end

local function modules_and_rollback()
  local Counter = require "spec.faults.counter"
  local function task(counter)
    local clean = rawget(_G, "READY") and not rawget(_G, "DIRT") and Counter.made() == 0
    rawset(_G, "DIRT", setmetatable({}, { __gc = function() end }))
    return clean, counter:plus(1)
  end
  for _ = 1, 2 do
    local clean, counter = pool:submit(task, Counter.new(1)):get()
    expect(true, clean)
    expect(2, counter.count)
    expect(Counter, getmetatable(counter))
  end
end

local function errors()
  local err = ends("failed", pool:submit(error, { message = "planned" }))
  if err.message ~= "planned" then error(err, 0) end
  local ok, refusal = pcall(pool.submit, pool, type, { inner = { coroutine.running() } })
  expect(false, ok)
  if not tostring(refusal):find("cannot travel") then error(refusal, 0) end
end

local function channels_and_shares()
  local channel <close>, prices = luapool.channel(), luapool.share { tea = { cents = 250 }, "first" }
  channel:send { item = "tea" }
  pool:submit(function() channel:send(prices[select(2, channel:receive()).item]) end):get()
  expect(250, select(2, channel:receive()).cents)
end

local function locals()
  local cache = luapool.worker_local(function() return { size = 5 } end)
  expect(5, pool:submit(function() return cache:get().size end):get())
end

local function maps()
  expect("2 4 6 8", table.concat(pool:map(function(n) return 2 * n end, { 1, 2, 3, 4 }), " "))
end

local function chains_and_callbacks()
  local first, called = pool:submit({ priority = 1 }, string.rep, "a", 2), false
  local second = first:next(string.upper)
  pool:fd()
  second:on_done(function() called = true end)
  luapool.wait_all { first, second }
  expect("AA", second:get())
  while not called do pool:poll() end
end

local function own_pool()
  expect(3, pool:submit(function() return pool:submit(math.abs, -3):get() end):get())
end

local function timers()
  expect(1, pool:submit({ delay = 1e-5 }, math.abs, -1):get())
  ends("expired", pool:submit({ time_limit = 1e-4 }, luapool.sleep, 3600))
  local periodic = pool:submit({ every = 3600, delay = 3600 }, os.time)
  expect(true, periodic:cancel())
end

local function cancels()
  local started = luapool.channel()
  local future = pool:submit(function()
    started:send(true)
    repeat until false
  end)
  repeat until started:receive(0.001) or future:wait(0)
  future:cancel()
  ends("cancelled", future)
  future:stopped()
end

local function closes()
  local other <close> = luapool.single { terminated = function() end }
  other:submit({ delay = 3600 }, print, "never")
  expect("never", other:shutdown_now()[1].args[1])
  other:close()
  expect(1, other:stats().cancelled)
end

return {
  step(closures), step(modules_and_rollback), step(errors), step(channels_and_shares), step(locals), step(maps),
  step(chains_and_callbacks), step(own_pool), step(timers), step(cancels), step(closes),
}
