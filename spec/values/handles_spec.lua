local luapool = require "luapool"
local support = require "spec.support"
local same = require "spec.support.same"

local function echo(...) return ... end

-- For each kind: how to make one, and a use of it that gives 42.
local KINDS = {
  { "pool", luapool.single, function(pool) return pool:submit(echo, 42):get() end },
  { "future", function() return luapool.single():submit(echo, 42) end, function(future) return future:get() end },
  { "channel", luapool.channel, function(channel) return channel:send(42) and select(2, channel:receive()) end },
  { "share", function() return luapool.share { 42 } end, function(share) return share[1] end },
  { "task_local", function() return luapool.task_local { default = 42 } end, function(slot) return slot:get() end },
  {
    "worker_local", function() return luapool.worker_local(function() return 42 end) end,
    function(slot) return slot:get() end,
  },
}

for _, kind in ipairs(KINDS) do
  local name, make, use = table.unpack(kind)

  describe("a " .. name, function()
    local pool
    local function run(...) return pool:submit(...):get(support.PATIENCE) end
    before_each(function() pool = luapool.single() end)
    after_each(function()
      pool:close()
      collectgarbage()
    end)

    it("comes back as itself, also as a key and as an error value", function()
      local handle, other = make(), make()
      same({ handle, other, { [handle] = other } }, { run(echo, handle, other, { [handle] = other }) })
      same(handle, select(2, pool:submit(error, handle):try()).value)
      assert.is_false(rawequal(handle, other))
    end)

    it("is one value in a task, however it got there", function()
      local handle, channel = make(), luapool.channel()
      channel:send(handle)
      assert.is_true(run(function(argument, set)
        collectgarbage()
        return rawequal(handle, argument) and set[handle] and rawequal(handle, select(2, channel:receive()))
      end, handle, { [handle] = true }))
    end)

    it("that init kept is the one that later tasks are given", function()
      local handle = make()
      local prepared <close> = luapool.single { init = function() _G.KEPT = { [handle] = true } end }
      for _ = 1, 3 do
        assert.is_true(prepared:submit(function() return _G.KEPT[handle] and use(handle) == 42 end):get())
      end
    end)

    it("works in task after task", function()
      local handle = make()
      same({ 42, 42, 42 }, { run(use, handle), run(use, handle), run(use, handle) })
    end)

    it("lives on in a channel when no state has it", function()
      local channel = luapool.channel()
      channel:send(make())
      collectgarbage()
      assert.equal(42, run(function() return use(select(2, channel:receive())) end))
    end)

    it("that a task made keeps its identity outside", function()
      local channel = luapool.channel()
      local returned = run(function()
        local handle = make()
        channel:send(handle)
        return handle
      end)
      same({ true, returned }, { channel:receive() })
      assert.equal(42, run(use, returned))
    end)
  end)
end
