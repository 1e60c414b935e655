-- The shapes of work that several workloads share, for luapool and for luv's work queue.
local luapool = require "luapool"

local sides = {}

---@param x integer
---@return integer
local function increment(x) return x + 1 end

---@param workers integer
---@param options? table
---@return luapool.Pool
function sides.pool(workers, options)
  local pool = luapool.fixed(workers, options)
  pool:prestart()
  return pool
end

---Submits `count` tiny tasks and then collects their results.
---@param count integer
---@param options? table
---@param task_options? table
---@return bench.Side
function sides.burst(count, options, task_options)
  return function(workers)
    local pool, futures = sides.pool(workers, options), {}
    return function()
      local sum = 0
      for i = 1, count do
        futures[i] = task_options and pool:submit(task_options, increment, i) or pool:submit(increment, i)
      end
      for i = 1, count do
        sum = sum + futures[i]:get()
      end
      assert(sum == count * (count + 3) // 2)
      return count
    end
  end
end

---@param count integer
---@return bench.Side
function sides.luv_burst(count)
  return function()
    local uv, sum = require "luv", 0
    local work = uv.new_work(increment, function(result) sum = sum + result end)
    return function()
      sum = 0
      for i = 1, count do
        work:queue(i)
      end
      uv.run()
      assert(sum == count * (count + 3) // 2)
      return count
    end
  end
end

---Sends one input at a time and checks what comes back.
---@param fn function
---@param make fun(): any, (fun(result: any): boolean) Gives the input and the check.
---@param count integer
---@param options? table
---@return bench.Side
function sides.round_trip(fn, make, count, options)
  return function(workers)
    local pool, input, check = sides.pool(workers, options), make()
    return function()
      for _ = 1, count do
        assert(check(pool:submit(fn, input):get()))
      end
      return count
    end
  end
end

---The same on luv, which carries no tables: those go as JSON, and `fn` must decode and encode.
---@param fn function Captures nothing.
---@param make fun(): any, (fun(result: any): boolean)
---@param count integer
---@return bench.Side
function sides.luv_round_trip(fn, make, count)
  return function()
    local uv, cjson, input, check = require "luv", require "cjson", make()
    local as_json, result = type(input) == "table", nil
    local work = uv.new_work(fn, function(value) result = value end)
    return function()
      for _ = 1, count do
        result = nil
        work:queue(as_json and cjson.encode(input) or input)
        uv.run()
        assert(check(as_json and cjson.decode(result) or result))
      end
      return count
    end
  end
end

local function echo(value) return value end

local function echo_json(text)
  local cjson = require "cjson"
  return cjson.encode(cjson.decode(text))
end

---Both sides of sending a value there and back.
---@param make fun(): any, (fun(result: any): boolean)
---@param as_json? boolean
---@return [string, bench.Side][]
function sides.there_and_back(make, as_json)
  return {
    { "luapool", sides.round_trip(echo, make, 1) },
    { as_json and "luv+cjson" or "luv", sides.luv_round_trip(as_json and echo_json or echo, make, 1) },
  }
end

---@return integer, fun(result: any): boolean
function sides.small_number()
  return 41, function(result) return result == 42 end
end

---@return [string, bench.Side][]
function sides.tiny_round_trip()
  return {
    { "luapool", sides.round_trip(increment, sides.small_number, 1000) },
    { "luv", sides.luv_round_trip(increment, sides.small_number, 1000) },
  }
end

---@param count integer
---@return fun(): table, (fun(result: any): boolean)
function sides.records(count)
  return function()
    local records = {}
    for i = 1, count do
      records[i] = { id = i, name = "user" .. i, score = i * 1.5, active = i % 2 == 0 }
    end
    return records, function(result) return #result == count and result[count].name == records[count].name end
  end
end

---@param bytes integer
---@return fun(): string, (fun(result: any): boolean)
function sides.text(bytes)
  return function()
    local text = ("0123456789abcdef"):rep(bytes // 16 - 1) .. "the end of it..."
    return text, function(result) return #result == bytes and result:sub(-32) == text:sub(-32) end
  end
end

---Both sides of mapping `fn` over the numbers up to `count`; the peer is a plain loop.
---@param fn fun(n: integer): integer
---@param count integer
---@return [string, bench.Side][]
function sides.map_against_loop(fn, count)
  ---@param map fun(workers: integer): fun(list: integer[]): integer[]
  ---@return bench.Side
  local function side(map)
    return function(workers)
      local list, run = {}, map(workers)
      for i = 1, count do
        list[i] = i
      end
      local first, last = fn(1), fn(count)
      return function()
        local results = run(list)
        assert(#results == count and results[1] == first and results[count] == last)
        return count
      end
    end
  end
  local parallel = side(function(workers)
    local pool = sides.pool(workers)
    return function(list) return pool:map(fn, list) end
  end)
  local sequential = side(function()
    return function(list)
      local results = {}
      for i = 1, #list do
        results[i] = fn(list[i])
      end
      return results
    end
  end)
  return { { "luapool", parallel }, { "lua5.4", sequential } }
end

---@param samples number[] Seconds.
---@return number microseconds
function sides.p99(samples)
  table.sort(samples)
  return samples[math.ceil(#samples * 0.99)] * 1e6
end

sides.increment = increment

return sides
