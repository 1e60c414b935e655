-- Inputs that nothing was tuned to. None may be slower than luv where luv can do it, and the rows marked
-- x10 show how the cost grows.
local luapool = require "luapool"
local sides = dofile "bench/sides.lua"

local increment = sides.increment

---@param count integer
---@return [string, bench.Side][]
local function bursts_of(count) return { { "luapool", sides.burst(count) }, { "luv", sides.luv_burst(count) } } end
local bursts = bursts_of(1000)

---@param ours bench.Side
---@return [string, bench.Side][]
local function against_luv_burst(ours) return { { "luapool", ours }, bursts[2] } end

---@param submit fun(pool: luapool.Pool, i: integer): luapool.Future Of a task that gives i + 1.
---@return bench.Side
local function burst_of(submit)
  return function(workers)
    local pool, futures = sides.pool(workers), {}
    return function()
      for i = 1, 1000 do
        futures[i] = submit(pool, i)
      end
      for i = 1, 1000 do
        assert(futures[i]:get() == i + 1)
      end
      return 1000
    end
  end
end

---@param fn function|string Gives its argument plus one. luv fails to dump a long one itself.
---@param anew? boolean Whether each task has a function of its own.
---@return bench.Side
local function luv_burst_of(fn, anew)
  return function()
    local uv, sum = require "luv", 0
    local function add(result) sum = sum + result end
    local work = uv.new_work(fn, add)
    return function()
      sum = 0
      for i = 1, 1000 do
        (anew and uv.new_work(fn, add) or work):queue(i)
      end
      uv.run()
      assert(sum == 501500)
      return 1000
    end
  end
end

local long_line = "if x < 0 then x = x * 3 + #tostring(x) end\n"
local long_function = assert(load("local x = ...\n" .. long_line:rep(500) .. "return x + 1"))

local function call_library(i) return math.abs(i) + 1 end

local function parse_with_require(i) return require("cjson").decode("[1]")[1] + i end

---@param count integer
---@param entry fun(i: integer): any, any
---@return [string, bench.Side][]
local function table_of(count, entry)
  return sides.there_and_back(function()
    local input = {}
    for i = 1, count do
      local key, value = entry(i)
      input[key] = value
    end
    local last = entry(count)
    return input, function(result) return result[last] == input[last] end
  end, true)
end

local function hash_entry(i) return "key" .. i, i end
local function number_entry(i) return i, i + 0.5 end
local function string_entry(i) return i, "word" .. i end

---@type bench.Side
local function four_submitters(workers)
  local pool, submitters = sides.pool(workers), sides.pool(4)
  local function submit_bursts()
    local futures = {}
    for _ = 1, 20 do
      for i = 1, 1000 do
        futures[i] = pool:submit(increment, i)
      end
      for i = 1, 1000 do
        assert(futures[i]:get() == i + 1)
      end
    end
    return 20000
  end
  return function()
    local total = 0
    for _, count in ipairs(submitters:map(submit_bursts, { 1, 2, 3, 4 }, { chunk = 1 })) do
      total = total + count
    end
    return total
  end
end

---@param options? table
---@return bench.Side
local function start_up(options)
  return function(workers)
    return function()
      local pool <close> = luapool.fixed(workers, options)
      assert(pool:submit(increment, 1):get() == 2)
      return 1
    end
  end
end

---@type bench.Side
local function luv_thread_start_up()
  local uv = require "luv"
  return function() return assert(uv.new_thread(increment, 1):join()) and 1 end
end

---@param source string
---@return bench.Side
local function whole_process(source)
  return function()
    return function() return assert(os.execute(("exec lua5.4 -e %q"):format(source))) and 1 end
  end
end

---One task a millisecond; the figure is the p99 of the latency, or the CPU time for each task.
---@param figure "latency"|"cpu"
---@return [string, bench.Side][]
local function trickle(figure)
  local function side(connect)
    return function(workers)
      local call = connect(workers)
      return function()
        local samples, cpu = {}, os.clock()
        for i = 1, 500 do
          luapool.sleep(0.001)
          local start = luapool.now()
          assert(call(i) == i + 1)
          samples[i] = luapool.now() - start
        end
        return 500, figure == "cpu" and (os.clock() - cpu) / 500 * 1e6 or sides.p99(samples)
      end
    end
  end
  local ours = side(function(workers)
    local pool = sides.pool(workers)
    return function(i) return pool:submit(increment, i):get() end
  end)
  local theirs = side(function()
    local uv, result = require "luv", nil
    local work = uv.new_work(increment, function(value) result = value end)
    return function(i)
      work:queue(i)
      uv.run()
      return result
    end
  end)
  return { { "luapool", ours }, { "luv", theirs } }
end

---@param count integer
---@return bench.Side
local function timers(count)
  return function(workers)
    local pool, later = sides.pool(workers), {}
    return function()
      for i = 1, count do
        later.delay = 100 + i * 7919 % 1000
        pool:execute(later, increment, i)
      end
      return pool:cancel_all()
    end
  end
end

---@return integer bytes
local function resident()
  local file <close> = assert(io.open("/proc/self/statm"))
  return select(2, file:read("n", "n")) * 4096
end

---The growth of the process for each of the things that `make` builds, measured once.
---@param count integer
---@param make fun(count: integer): any
---@return bench.Side
local function memory_for(count, make)
  return function()
    local before = resident()
    local kept = make(count)
    local bytes = (resident() - before) / count
    return function() return kept and 1, bytes end
  end
end

local function queued_tasks(count)
  local pool, gate, futures = luapool.single { queue = math.huge }, luapool.channel(), {}
  pool:execute(function() gate:receive() end)
  for i = 1, count do
    futures[i] = pool:submit(increment, i)
  end
  pool:cancel_all()
  return futures
end

local function idle_workers(count)
  local pool, futures = luapool.fixed(count), {}
  for i = 1, count do
    futures[i] = pool:submit(increment, i)
  end
  assert(luapool.wait_all(futures))
  return pool
end

---@param count integer
---@return bench.Side
local function imap_memory(count)
  return memory_for(1, function()
    local pool <close> = luapool.new()
    local read, seen = 0, 0
    local function lines()
      read = read + 1
      return read <= count and "line " .. read or nil
    end
    for _, length in pool:imap(string.len, lines) do
      seen = seen + (length > 5 and 1 or 0)
    end
    return assert(seen == count)
  end)
end

local BUSY_NEIGHBOUR = "timeout 60 sh -c 'while :; do :; done' >/dev/null & %s; kill $!"

---@type bench.Workload[]
local suite = {
  {
    name = "a new closure for each submit",
    sides = {
      { "luapool", burst_of(function(pool, i) return pool:submit(function() return i + 1 end) end) },
      { "luv", luv_burst_of(increment, true) },
    },
  },
  {
    name = "a task that makes a call",
    sides = {
      { "luapool", burst_of(function(pool, i) return pool:submit(call_library, i) end) },
      { "luv", luv_burst_of(call_library) },
    },
  },
  {
    name = "a 500-line function",
    sides = {
      { "luapool", burst_of(function(pool, i) return pool:submit(long_function, i) end) },
      { "luv", luv_burst_of(string.dump(long_function)) },
    },
  },
  {
    name = "a captured module",
    sides = {
      { "luapool", function(workers)
        local cjson = require "cjson"
        local function parse(i) return cjson.decode("[1]")[1] + i end
        return burst_of(function(pool, i) return pool:submit(parse, i) end)(workers)
      end },
      { "luv", luv_burst_of(parse_with_require) },
    },
  },
  {
    name = "a module's function",
    sides = {
      { "luapool", function(workers)
        local job = require "bench.job_module"
        return burst_of(function(pool, i) return pool:submit(job.increment, i) end)(workers)
      end },
      { "luv", luv_burst_of(function(i) return require("bench.job_module").increment(i) end) },
    },
  },
  {
    name = "a script's global",
    sides = against_luv_burst(function(workers)
      local add_step = assert(load("STEP = 1 return function(i) return i + STEP end"))()
      return burst_of(function(pool, i) return pool:submit(add_step, i) end)(workers)
    end),
  },
  {
    name = "a module required in the task",
    sides = {
      { "luapool", burst_of(function(pool, i) return pool:submit(parse_with_require, i) end) },
      { "luv", luv_burst_of(parse_with_require) },
    },
  },
  { name = "a hash of 10,000 keys", sides = table_of(10000, hash_entry) },
  { name = "  x10", sides = table_of(100000, hash_entry) },
  { name = "an array of a million numbers", sides = table_of(1000000, number_entry) },
  { name = "10,000 short strings", sides = table_of(10000, string_entry) },
  { name = "  x10", sides = table_of(100000, string_entry) },
  { name = "2,000 records", sides = sides.there_and_back(sides.records(2000), true) },
  { name = "  x10", sides = sides.there_and_back(sides.records(20000), true) },
  { name = "10 MiB text", sides = sides.there_and_back(sides.text(10 << 20)) },
  { name = "four submitting threads", sides = against_luv_burst(four_submitters) },
  { name = "64 workers: burst", workers = 64, sides = bursts },
  { name = "64 workers: round trip", workers = 64, sides = sides.tiny_round_trip() },
  { name = "one core: burst", wrap = "taskset -c 0 %s", sides = bursts },
  { name = "one core: round trip", wrap = "taskset -c 0 %s", sides = sides.tiny_round_trip() },
  { name = "a busy neighbour: burst", wrap = BUSY_NEIGHBOUR, sides = bursts },
  { name = "a busy neighbour: round trip", wrap = BUSY_NEIGHBOUR, sides = sides.tiny_round_trip() },
  { name = "priorities", sides = against_luv_burst(sides.burst(1000, nil, { priority = 1 })) },
  { name = "time limits", sides = against_luv_burst(sides.burst(1000, { time_limit = 10 })) },
  { name = "tracing", sides = against_luv_burst("$BUILD/luapool --trace /dev/null bench/run.lua headline 1 1") },
  { name = "100,000 live futures", sides = bursts_of(100000) },
  { name = "  x10", sides = bursts_of(1000000) },
  {
    name = "a process that runs one task",
    sides = {
      { "luapool", whole_process "assert(require('luapool').new():submit(function() return 1 end):get())" },
      { "luv", whole_process "local uv = require 'luv' uv.new_work(function() return 1 end, assert):queue() uv.run()" },
    },
  },
  { name = "start-up, a task, close", sides = { { "luapool", start_up() }, { "luv thread", luv_thread_start_up } } },
  { name = "a task a millisecond: p99", sides = trickle("latency") },
  { name = "a task a millisecond: CPU", sides = trickle("cpu") },
}
for _, workload in ipairs(suite) do
  workload.target = 1
end
for _, workload in ipairs {
  { name = "100,000 pending timers", sides = { { "luapool", timers(100000) } } },
  { name = "  x10", sides = { { "luapool", timers(1000000) } } },
  { name = "a queued task, with future", unit = "bytes", sides = { { "luapool", memory_for(200000, queued_tasks) } } },
  { name = "an idle worker", unit = "bytes", sides = { { "luapool", memory_for(200, idle_workers) } } },
  { name = "imap over a million lines", unit = "bytes", sides = { { "luapool", imap_memory(1000000) } } },
  { name = "  x10", unit = "bytes", sides = { { "luapool", imap_memory(10000000) } } },
} do
  suite[#suite + 1] = workload
end
return suite
