-- The workloads that have a target, all with default settings.
local luapool = require "luapool"
local channels = dofile "bench/channels.lua"
local sides = dofile "bench/sides.lua"

---@param rounds integer
---@return integer
local function arithmetic(rounds)
  local x = 1
  for i = 1, rounds do
    x = (x * 31 + i) % 1000003
  end
  return x
end

local function even_work(n) return arithmetic(30000) + n end

---One item in a hundred, and the whole last twentieth, costs fifty times as much.
local function uneven_work(n) return arithmetic((n % 100 == 0 or n > 3800) and 250000 or 5000) end

local function allocate(n)
  local rows = {}
  for i = 1, 300 do
    rows[i] = { id = i, name = "row" .. i + n, tags = { n, i } }
  end
  return #rows + #rows[300].name
end

local function load_libraries()
  local names = "cjson lpeg pl.List pl.Map pl.Set pl.OrderedMap pl.MultiMap pl.class pl.stringx pl.tablex pl.utils "
    .. "pl.pretty pl.path pl.dir pl.seq pl.func pl.text pl.Date pl.array2d"
  for name in names:gmatch("%S+") do
    require(name)
  end
end

local function set_global(x)
  _G.answer = x + 1
  return _G.answer
end

---A function that only computes needs no comparison, so this one makes a call.
local function call_library(x) return math.abs(x) + 1 end

---@type bench.Side
local function clean_reset(workers)
  local pool = sides.pool(workers)
  return function()
    for i = 1, 10000 do
      assert(pool:submit(call_library, i):get() == i + 1)
    end
    return 10000, pool:stats().reset.p50 * 1e6
  end
end

---@type bench.Side
local function cancel_latency(workers)
  local pool, started = sides.pool(workers), luapool.channel()
  return function()
    local samples = {}
    for i = 1, 500 do
      local future = pool:submit(function()
        started:send(true)
        while true do
        end
      end)
      started:receive()
      local start = luapool.now()
      assert(future:cancel() and future:stopped())
      samples[i] = luapool.now() - start
    end
    return #samples, sides.p99(samples)
  end
end

---@param workload string
---@return [string, string][]
local function c_sides(workload)
  local list = {}
  for i, name in ipairs { "luapool", "libuv", "glib" } do
    list[i] = { name, ("$BUILD/bench_c_tasks %s %s $WORKERS"):format(name, workload) }
  end
  return list
end

---@param workload string
---@return [string, string][]
local function jdk(workload)
  if not os.execute("command -v java >/dev/null") then return {} end
  return { { "JDK", "java bench/JdkPool.java " .. workload .. " $WORKERS" } }
end

local is_driver = not arg[2]

---@type bench.Workload[]
return {
  {
    name = "burst of 1000 tiny tasks",
    target = 2,
    sides = { { "luapool", sides.burst(1000) }, { "luv", sides.luv_burst(1000) } },
    references = is_driver and jdk("burst") or nil,
  },
  { name = "round trip", target = 35, sides = sides.tiny_round_trip(), references = is_driver and jdk("trip") or nil },
  { name = "200 records there and back", target = 3, sides = sides.there_and_back(sides.records(200), true) },
  { name = "1 MiB text there and back", target = 2, sides = sides.there_and_back(sides.text(1 << 20)) },
  { name = "burst of C tasks", target = 2, sides = c_sides("burst") },
  { name = "round trip of a C task", sides = c_sides("trip") },
  {
    name = "channel message",
    target = 2,
    sides = { { "luapool", channels.luapool }, { "luv", channels.luv }, { "cqueues", channels.cqueues } },
  },
  {
    name = "tiny map of a million items",
    target = 4,
    sides = { sides.map_against_loop(sides.increment, 1000000)[1], { "luv", sides.luv_burst(1000) } },
  },
  { name = "CPU-bound map", target = 1.9, sides = sides.map_against_loop(even_work, 2000) },
  { name = "CPU-bound map, uneven", target = 1.9, sides = sides.map_against_loop(uneven_work, 4000) },
  { name = "allocation-heavy map", target = 2.4, sides = sides.map_against_loop(allocate, 4000) },
  { name = "reset after a clean task", limit = 0.15, sides = { { "luapool", clean_reset } } },
  {
    name = "dirty task, 19 modules loaded",
    target = 500,
    sides = {
      { "luapool", sides.round_trip(set_global, sides.small_number, 1000, { init = load_libraries }) },
      { "fresh", sides.round_trip(set_global, sides.small_number, 10, { init = load_libraries, reset = "fresh" }) },
    },
  },
  { name = "cancel to stopped, p99", limit = 1000, sides = { { "luapool", cancel_latency } } },
}
