-- A future gives its job back once it has been read, and has no finalizer. Neither may show.
local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local PATIENCE = support.PATIENCE

local function read(pool, ...)
  local future = pool:submit(pools.echo, ...)
  future:get(PATIENCE)
  return future
end

-- Each gives 42 for a future of 42.
local USES = {
  get = function(future) return future:get(0) end,
  try = function(future) return select(2, future:try()) end,
  ["wait, stopped, cancel and status"] = function(future)
    return future:wait(0) and future:stopped(0) and not future:cancel() and future:status() == "done" and future:get()
  end,
  await = function(future) return coroutine.wrap(future.await)(future) end,
  as_completed = function(future)
    local _, found = luapool.as_completed { future }()
    return rawequal(found, future) and found:get()
  end,
  wait_any = function(future) return rawequal(future, select(2, luapool.wait_any { future })) and future:get() end,
  ["a task"] = function(future)
    local other <close> = luapool.single()
    local value, back = other:submit(function() return future:get(), future end):get()
    return rawequal(back, future) and value
  end,
  ["a channel"] = function(future)
    local channel = luapool.channel()
    channel:send(future)
    return rawequal(future, select(2, channel:receive())) and future:get()
  end,
}

describe("a future that has been read", function()
  for name, use in pairs(USES) do
    local function use_twice(future)
      local first = use(future)
      collectgarbage()
      return { first, use(future) }
    end
    local function use_in_open_pool()
      local pool <close> = luapool.single()
      return use_twice(read(pool, 42))
    end

    it("serves " .. name, function() assert.same({ 42, 42 }, use_in_open_pool()) end)

    it("serves " .. name .. " inside a task", function()
      local outer <close> = luapool.single()
      for _ = 1, 2 do assert.same({ 42, 42 }, outer:submit(use_in_open_pool):get(PATIENCE)) end
    end)

    it("serves " .. name .. " after its pool was closed and collected", function()
      local future = (function()
        local pool <close> = luapool.single()
        return read(pool, 42)
      end)()
      collectgarbage()
      collectgarbage()
      assert.same({ 42, 42 }, use_twice(future))
    end)
  end

  it("gives the same results again, and to next, whatever their size", function()
    local pool <close> = luapool.single()
    local cases = { table.pack(), table.pack(nil, false, nil), table.pack(math.mininteger, 0.5), table.pack({ 1 }) }
    for size = 0, 24 do cases[#cases + 1] = table.pack(("x"):rep(size)) end
    for _, values in ipairs(cases) do
      local future = read(pool, table.unpack(values, 1, values.n))
      assert.same(values, table.pack(future:get()))
      assert.same(values, table.pack(future:next(pools.echo):get(PATIENCE)))
    end
    pools.reaches(pool, { submitted = 2 * #cases, done = 2 * #cases })
  end)

  it("gives a new copy of a table each time", function()
    local pool <close> = luapool.single()
    local future = read(pool, {})
    future:get().changed = true
    assert.same({}, future:get())
  end)

  it("is passed to on_done as itself, by its pool's poll", function()
    local pool <close> = luapool.single()
    local future, seen = read(pool, 42), nil
    future:on_done(function(done) seen = done end)
    assert.equal(1, pool:poll())
    assert.equal(future, seen)
  end)

  it("refuses next once its pool is gone", function()
    local pool = luapool.single()
    local future = read(pool, 42)
    pool:close()
    pool = nil -- luacheck: ignore 311
    collectgarbage()
    assert.equal("rejected", support.raises(function() future:next(pools.echo) end).kind)
  end)

  it("keeps its task's name", function()
    local pool <close> = luapool.single()
    local future = pool:submit({ name = "answer" }, pools.echo, 42)
    future:get()
    assert.equal("luapool.future: answer (done)", tostring(future))
  end)
end)

for _, mode in ipairs { "incremental", "generational" } do
  describe("under the " .. mode .. " collector,", function()
    local function quietly(stdout, source)
      assert.same({ "", stdout }, { pools.script(("collectgarbage(%q) %s"):format(mode, source)) })
    end

    it("kept futures hold their results among dropped ones", function()
      quietly("", [[
        local pool, kept = luapool.fixed(2), {}
        math.randomseed(1)
        for i = 1, 20000 do
          local slot, future = math.random(300), pool:submit(pools.echo, i)
          if i % 3 == 0 then future:get() end
          if i % 6 == 0 then future:status() end
          if kept[slot] then assert(kept[slot].future:get() == kept[slot].value) end
          kept[slot] = { future = future, value = i }
        end
      ]])
    end)

    it("a finalizer can use the futures of its object, however old that is", function()
      quietly(("1 2 true "):rep(4), [[
        local pool = luapool.single()
        local owner = { __gc = function(self)
          local ok, text = pcall(function()
            return ("%d %d %s "):format(self.read:get(), self.unread:get(), self.delayed:cancel())
          end)
          io.write(ok and text or text .. " ")
        end }
        for age = 0, 3 do
          local object = setmetatable({ read = pool:submit(pools.echo, 1), unread = pool:submit(pools.echo, 2),
            delayed = pool:submit({ delay = 3600 }, pools.noop) }, owner)
          object.read:get()
          for _ = 1, age do collectgarbage() end
          object = nil
          collectgarbage()
        end
        pool:cancel_all()
      ]])
    end)

    it("a resurrected future gives its results or says that it was finalized", function()
      quietly("", [[
        local pool, risen = luapool.single(), nil
        local function rows() local list = {} for i = 1, 20000 do list[i] = { "row" .. i } end return list end
        local function bury()
          local future = pool:submit(rows)
          future:stopped()
          for _ = 1, 5000 do setmetatable({}, { __gc = type }) end -- so that finalizers are pending during the get
          setmetatable({ future }, { __gc = function(self) risen = self[1] end })
        end
        collectgarbage("stop")
        bury()
        collectgarbage("restart")
        repeat local _ = {} until risen
        local ok, result = pcall(risen.get, risen)
        assert(ok and result[20000][1] == "row20000" or tostring(result):find("has been finalized"), result)
      ]])
    end)

    it("a finalizer can read futures while the state closes", function()
      quietly("1 2", [[
        local pool = luapool.single()
        local read, unread = pool:submit(pools.echo, 1), pool:submit(pools.echo, 2)
        read:get()
        LAST = setmetatable({}, { __gc = function() io.write(read:get(), " ", unread:get()) end })
        collectgarbage()
      ]])
    end)

    it("a million futures leave no memory behind", function()
      quietly("", [[
        local pool = luapool.single()
        local function resident() return tonumber(support.read("/proc/self/status"):match("VmRSS:%s*(%d+)")) end
        local function batches(count)
          for batch = 1, count do
            local futures = pools.submit_many(pool, 1000, pools.echo, batch)
            for i = batch % 2 == 0 and 1 or 1000, 1000 do futures[i]:get() end
          end
          for _ = 1, 3 do collectgarbage() end
          return collectgarbage("count"), resident()
        end
        local heap, process = batches(20)
        local later_heap, later_process = batches(support.sanitizer and 20 or 1000)
        assert(later_heap < heap + 1024, later_heap - heap)
        assert(support.sanitizer or later_process < process + 32 * 1024, later_process - process)
      ]])
    end)
  end)
end
