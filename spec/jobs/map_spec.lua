local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"

local identity, range = jobs.identity, jobs.range

local function square(x) return x * x end

describe("map", function()
  it("gives the results in input order, and passes the index", function()
    local pool <close> = luapool.fixed(3)
    local results = pool:map(function(item, index) return item .. index end, range(5000, function() return "n" end))
    assert.same(range(5000, function(i) return "n" .. i end), results)
    assert.is_nil(getmetatable(results))
  end)

  it("keeps the order when the first item finishes last", function()
    local pool <close> = luapool.fixed(2)
    local gate = luapool.channel()
    assert.same(range(50), pool:map(function(x)
      if x == 1 then gate:receive() end
      if x == 50 then gate:close() end
      return x
    end, range(50), { chunk = 1 }))
  end)

  it("submits nothing for an empty list", function()
    local pool <close> = luapool.fixed(2)
    assert.same({}, pool:map(identity, {}))
    assert.equal(0, pool:stats().submitted)
  end)

  it("leaves a hole for nil, and keeps only the first result", function()
    local pool <close> = luapool.fixed(2)
    assert.same({ 1, nil, 3, nil, 5 }, pool:map(function(x)
      if x % 2 == 1 then return x, "more" end
    end, range(6)))
  end)

  it("takes false for an item and a result like any other", function()
    local pool <close> = luapool.fixed(2)
    assert.same({ false, true, false, false }, pool:map(identity, { false, true, false, false }))
  end)

  it("takes the length of a packed list from n", function()
    local pool <close> = luapool.fixed(2)
    assert.same({ "1", "nil", "3", "nil" }, pool:map(tostring, table.pack(1, nil, 3, nil)))
  end)

  it("gives each item a copy of its own, and leaves the list alone", function()
    local pool <close> = luapool.single()
    local record = { count = 0 }
    assert.same({ 1, 1, 1 }, pool:map(function(item)
      item.count = item.count + 1
      return item.count
    end, { record, record, record }, { chunk = 3 }))
    assert.equal(0, record.count)
  end)

  it("reads a share, and a list that has __len and __index", function()
    local pool <close> = luapool.fixed(2)
    local records = luapool.share(range(100, function(i) return { id = i } end))
    assert.same(range(100), pool:map(function(record) return record.id end, records))
    local virtual = setmetatable({}, { __len = function() return 100 end, __index = function(_, i) return i end })
    assert.same(range(100, square), pool:map(square, virtual))
  end)

  it("calls a table with __call", function()
    local pool <close> = luapool.fixed(2)
    local scale = setmetatable({ by = 3 }, { __call = function(self, x) return self.by * x end })
    assert.same({ 3, 6, 9 }, pool:map(scale, range(3)))
  end)

  it("agrees with a plain loop for any length, chunk and number of workers", function()
    math.randomseed(7)
    for _ = 1, 40 do
      local pool <close> = luapool.fixed(math.random(4))
      local count, chunk = math.random(0, 700), math.random(2) == 1 and math.random(90) or nil
      assert.same(range(count, square), pool:map(square, range(count), { chunk = chunk }))
    end
  end)

  describe("chunks", function()
    it("have the size that was asked for", function()
      local pool <close> = luapool.fixed(2)
      assert.same(range(95), pool:map(identity, range(95), { chunk = 10 }))
      assert.equal(10, pool:stats().submitted)
      assert.same(range(95), pool:map(identity, range(95), { chunk = math.huge }))
      assert.equal(11, pool:stats().submitted)
    end)

    it("each get one copy of the function's captured values", function()
      local pool <close> = luapool.single()
      local calls = 0
      assert.same({ 1, 2, 3, 1, 2, 3, 1 }, pool:map(function()
        calls = calls + 1
        return calls
      end, range(7), { chunk = 3 }))
      assert.equal(0, calls)
    end)

    it("grow when the items are tiny", function()
      local pool <close> = luapool.fixed(2)
      assert.equal(50000, #pool:map(identity, range(50000)))
      assert.is_true(pool:stats().submitted < 10000)
    end)

    it("hand back their rest when the items turn slow, and run each item once", function()
      local pool <close> = luapool.fixed(2)
      local ran, place = luapool.channel(5000), 0
      local places = pool:map(function(x)
        ran:send(x)
        if x <= 2000 or x > 2030 then return 0 end
        luapool.sleep(0.01)
        place = place + 1 -- counts the slow items of this chunk
        return place
      end, range(5000))
      assert.equal(5000, #ran)
      assert.equal(5000, #places)
      assert.is_true(math.max(table.unpack(places, 2001, 2030)) < 30)
    end)

    it("are cut short by large items and large results, and lose none", function()
      local pool <close> = luapool.fixed(2)
      local function text(i) return ("x"):rep(i > 300 and i <= 312 and 1 << 20 or 1) end
      local lengths = range(600, function(i) return #text(i) end)
      assert.same(lengths, pool:map(function(item) return #item end, range(600, text)))
      local texts = pool:map(text, range(600))
      assert.same(lengths, range(#texts, function(i) return #texts[i] end))
    end)
  end)

  describe("resets after each item", function()
    local function count_in_a_library()
      rawset(math, "calls", (rawget(math, "calls") or 0) + 1)
      return rawget(math, "calls")
    end
    for reset, expected in pairs { rollback = { 1, 1, 1, 1 }, fresh = { 1, 1, 1, 1 }, none = { 1, 2, 3, 4 } } do
      it("as reset = " .. reset .. " says", function()
        local pool <close> = luapool.single { reset = reset }
        assert.same(expected, pool:map(count_in_a_library, range(4), { chunk = 4 }))
        assert.same(range(200, square), pool:map(square, range(200)))
      end)
    end

    it("and empties task-locals", function()
      local pool <close> = luapool.single()
      local slot = luapool.task_local { default = "empty" }
      assert.same({ "empty", "empty", "empty" }, pool:map(function(x)
        local found = slot:get()
        slot:set(x)
        return found
      end, range(3), { chunk = 3 }))
    end)

    it("and runs the hooks around each, under the map's name", function()
      local calls = luapool.channel()
      local pool <close> = luapool.single {
        before = function(info) calls:send("before " .. info.name) end,
        after = function() calls:send("after") end,
      }
      pool:map(identity, range(2), { chunk = 2, name = "pair" })
      local seen = range(#calls, function() return jobs.receive(calls) end)
      assert.same({ "before pair", "after", "before pair", "after" }, seen)
    end)
  end)

  describe("with a time_limit", function()
    it("gives each item of a chunk the whole of it", function()
      local pool <close> = luapool.single()
      assert.same(range(60), pool:map(function(x)
        luapool.sleep(0.02)
        return x
      end, range(60), { chunk = 60, time_limit = 1 }))
    end)

    it("names the item that passed it", function()
      local pool <close> = luapool.fixed(2)
      local err = support.raises(function()
        pool:map(function(x) repeat until x ~= 8 end, range(10), { chunk = 5, time_limit = 0.5 })
      end, "item 8")
      assert.same({ "expired", "time_limit", 8 }, { err.kind, err.limit, err.index })
    end)
  end)

  it("waits out a delay once, not once for each chunk", function()
    local pool <close> = luapool.single()
    local start = luapool.now()
    for index, time in pool:imap(luapool.now, range(12), { chunk = 1, delay = 0.1 }) do
      assert.is_true(time >= start + 0.1)
      if index > 2 then assert.equal(0, pool:stats().scheduled) end
    end
  end)

  describe("at a failure", function()
    it("raises the item's error, with its index", function()
      local pool <close> = luapool.fixed(2)
      for _, chunk in ipairs { 1, 7, false } do
        local err = support.raises(function()
          pool:map(function(x)
            if x == 777 then error({ code = x }) end
          end, range(1000), { chunk = chunk or nil, name = "import" })
        end, "item 777")
        assert.same({ "failed", 777, { code = 777 }, "import" }, { err.kind, err.index, err.value, err.task })
        jobs.contains(err.traceback, "map_spec.lua")
      end
    end)

    it("interrupts the running items, starts no more chunks, and leaves the pool usable", function()
      local pool <close> = luapool.fixed(2)
      local started = luapool.channel()
      local err = support.raises(function()
        pool:map(function(x)
          if x == 2 then error("broken after " .. select(2, started:receive())) end
          started:send(x)
          repeat until false
        end, range(1000), { chunk = 1 })
      end, "broken after 1")
      assert.equal(2, err.index)
      jobs.await_idle(pool)
      assert.equal(4, pool:stats().submitted)
      assert.same({ 1, 4 }, pool:map(square, range(2)))
    end)

    it("says nothing on stderr about the other items that failed", function()
      local result = support.script [[
        local pool <close> = require("luapool").fixed(4)
        for _ = 1, 20 do assert(not pcall(pool.map, pool, error, { 1, 2, 3, 4, 5, 6, 7, 8 })) end
      ]]
      assert.same({ status = 0, stdout = "", stderr = "" }, result)
    end)

    it("of init, raises that", function()
      local pool <close> = luapool.fixed(2, { init = function() error("no database") end })
      support.raises(function() pool:map(identity, range(10)) end, "no database")
    end)

    it("raises when the pool's tasks are cancelled", function()
      local pool <close> = luapool.single()
      local err = support.raises(function() pool:map(function() pool:cancel_all() end, range(10)) end)
      assert.equal("cancelled", err.kind)
    end)
  end)

  describe("progress", function()
    it("is called in the caller's state, with a count that rises to the total", function()
      local pool <close> = luapool.fixed(2)
      local last = 0
      pool:map(identity, range(3000), {
        progress = function(done, total)
          assert.is_true(done > last)
          assert.equal(3000, total)
          last = done
        end,
      })
      assert.equal(3000, last)
    end)

    it("stops the map by raising", function()
      local pool <close> = luapool.fixed(2)
      support.raises(function()
        pool:map(function(x) repeat until x == 1 end, range(100), { progress = function() error("enough") end })
      end, "enough")
      jobs.await_idle(pool)
    end)
  end)

  describe("on a full queue", function()
    local policies = { "block", "abort", "caller_runs", "discard", "discard_oldest", function() error("called") end }
    for _, policy in ipairs(policies) do
      it("waits for room under on_full = " .. (type(policy) == "string" and policy or "a function"), function()
        for queue = 0, 1 do
          local pool <close> = luapool.fixed(2, { queue = queue, on_full = policy })
          local function on_a_worker(x) return luapool.worker_id() > 0 and x end
          assert.same(range(200), pool:map(on_a_worker, range(200), { chunk = 1 }))
          assert.equal(0, pool:stats().rejected)
        end
      end)
    end

    it("does not lose a chunk to a newer task under discard_oldest", function()
      local pool <close> = luapool.single { queue = 1, on_full = "discard_oldest" }
      local eventually = support.eventually
      assert.same({ 1, 2 }, pool:map(function(x)
        if x == 2 then return x end
        eventually(function() return pool:stats().queued == 1 end)
        pool:submit(identity)
        return x
      end, range(2)))
    end)
  end)

  describe("inside a task of the same pool", function()
    for _, queue in ipairs { 0, 1, 100 } do
      it("does not deadlock with one worker and a queue of " .. queue, function()
        local pool <close> = luapool.single { queue = queue, on_full = "abort" }
        local future = pool:submit(function(list) return pool:map(square, list) end, range(300))
        assert.same(range(300, square), future:get(support.PATIENCE))
      end)
    end

    it("nests", function()
      local pool <close> = luapool.fixed(2)
      local function row(i) return range(8, function(j) return i * j end) end
      local columns = range(8)
      assert.same(range(8, row), pool:map(function(i)
        return pool:map(function(j) return i * j end, columns)
      end, range(8)))
    end)

    it("is cancelled with that task, even in the middle of sending a chunk", function()
      for _ = 1, 100 do
        local pool, started = luapool.fixed(2), luapool.channel()
        local outer = pool:submit(function()
          pool:map(function(x)
            started:send(x)
            repeat until false
          end, { 1, 2, 3, 4, 5 })
        end)
        jobs.receive(started)
        assert.is_true(outer:cancel())
        pool:shutdown()
        local terminated = pool:await_termination(support.PATIENCE)
        pool:shutdown_now()
        assert.is_true(terminated)
      end
    end)
  end)
end)
