local luapool = require "luapool"
local stop = require "spec.support.stop"
local support = require "spec.support"

local MIB = 1 << 20

local function carries_on(pool) assert.equal("NEXT", pool:submit(string.upper, "next"):get(support.PATIENCE)) end

local function hoard()
  local kept = {}
  while true do table.insert(kept, {}) end
end

describe("memory_limit", function()
  local hogs = {
    ["many small tables"] = hoard,
    ["one huge string"] = function() return #("x"):rep(64 * MIB) end,
    ["a string that doubles"] = function()
      local text = "x"
      while true do text = text .. text end
    end,
    ["a growing buffer"] = function() return #("x"):rep(4096):gsub(".", ("y"):rep(4096)) end,
    ["a global"] = function()
      for i = 1, math.huge do rawset(_G, "global" .. i, i) end
    end,
    ["a coroutine"] = function() coroutine.wrap(hoard)() end,
    ["a deep stack"] = function()
      local function dive() return 1 + dive() end
      dive()
    end,
    ["a module's load"] = function()
      package.preload.hog = hoard
      require "hog"
    end,
  }
  for _, name in ipairs(stop.names(hogs)) do
    it("fails the task that passes it with " .. name .. ", and the next has all its room", function()
      for _, reset in ipairs { "rollback", "fresh" } do
        local pool <close> = luapool.single { memory_limit = 2 * MIB, reset = reset }
        local err = stop.failure(pool:submit(hogs[name]))
        assert.same({ "failed", "memory_limit" }, { err.kind, err.limit })
        stop.mentions(err.message, "not enough memory", tostring(2 * MIB))
        assert.equal(MIB // 2, pool:submit(function() return #("x"):rep(MIB // 2) end):get())
      end
    end)
  end

  it("counts a task's arguments", function()
    local pool <close> = luapool.single { memory_limit = MIB }
    assert.equal("memory_limit", stop.failure(pool:submit(string.len, ("x"):rep(2 * MIB))).limit)
    carries_on(pool)
  end)

  it("does not count garbage", function()
    local pool <close> = luapool.single { memory_limit = MIB }
    assert.equal(100000, pool:submit(function()
      local last
      for i = 1, 100000 do last = { i, i, i } end
      return last[1]
    end):get())
  end)

  it("is an error that the task can catch", function()
    local pool <close> = luapool.single { memory_limit = MIB }
    assert.same({ false, "not enough memory" }, { pool:submit(pcall, hoard):get() })
  end)

  it("is not blamed for another error", function()
    local pool <close> = luapool.single { memory_limit = MIB }
    assert.is_nil(stop.failure(pool:submit(function() error("mine", pcall(hoard) and 0 or 1) end)).limit)
    assert.is_nil(stop.failure(pool:submit(error, "not enough memory")).limit)
  end)

  it("applies to init", function()
    local pool <close> = luapool.single { memory_limit = MIB, init = hoard }
    stop.mentions(stop.failure(pool:submit(os.time)).message, "init", "memory_limit")
  end)

  it("does not keep a task at the limit from being stopped", function()
    local pool, _ <close> = stop.pool { max = 1, memory_limit = MIB }
    local future = stop.start(pool, function(ready)
      local kept
      local function fill() while true do kept = { kept } end end
      ready()
      while true do pcall(fill) end
    end)
    luapool.sleep(0.02)
    future:cancel()
    assert.is_true(future:stopped(support.PATIENCE))
    carries_on(pool)
  end)
end)

describe("a stack overflow", function()
  -- Each is the body of `dive`. In a child process, since getting this wrong is a crash.
  local dives = {
    ["Lua calls"] = "return 1 + dive()",
    ["pcall"] = "error(select(2, pcall(dive)), 0)",
    ["a metamethod"] = "return setmetatable({}, { __index = dive }).x",
    ["gsub callbacks"] = "return (string.gsub('x', '.', dive))",
    ["string.format"] = "return (('%s'):format(setmetatable({}, { __tostring = dive })))",
    ["sort comparators"] = "table.sort({ 1, 2 }, dive)",
    ["coroutines"] = "return (coroutine.wrap(dive)())",
    ["require"] = "package.preload.deep = dive return (require 'deep')",
    ["the parser"] = "return assert(load(('('):rep(1000) .. 1 .. (')'):rep(1000)))",
    ["a message handler"] = "error(select(2, xpcall(error, function() string.gsub('x', '.', error) end)), 0)",
  }
  for _, name in ipairs(stop.names(dives)) do
    it("through " .. name .. " fails the task, whatever the stack_size", function()
      local result = stop.script("local function dive() " .. dives[name] .. " end" .. [[
        for _, options in ipairs { {}, { stack_size = 16 * 1024 } } do
          local pool <close> = luapool.single(options)
          local err = stop.failure(pool:submit(dive))
          local text = err.message:match("overflow") or err.message:match("error in error handling") and "overflow"
          print(err.kind, text or err.message, pool:submit(string.upper, "next"):get())
        end
      ]])
      stop.exited(result, 0, ("failed\toverflow\tNEXT\n"):rep(2))
    end)
  end

  it("is no crash in tasks that run nested on one small stack, each deep in C calls", function()
    stop.exited(stop.script [[
      for _, options in ipairs {
        { stack_size = 16 * 1024 },
        { stack_size = 16 * 1024, queue = 0 },
        { queue = 0 },
        { queue = 0, on_full = "caller_runs" },
      } do
        local pool <close> = luapool.single(options)
        local function nest(tasks, calls)
          if tasks == 0 then return "bottom" end
          if calls == 0 then return pool:submit(nest, tasks - 1, 180):get() end
          return (("x"):gsub(".", function() return nest(tasks, calls - 1) end))
        end
        print(pool:submit(nest, 40, 180):get())
      end
    ]], 0, ("bottom\n"):rep(4))
  end)
end)

describe("os.exit in a task", function()
  local exits = {
    ["plainly"] = function() os.exit(3) end,
    ["asked to close the state"] = function() os.exit(3, true) end,
    ["under pcall"] = function(note) note(pcall(os.exit, 3)) end,
    ["under xpcall"] = function(note) note(xpcall(os.exit, function() note("handler") end, 3)) end,
    ["in a coroutine"] = function(note) note(coroutine.resume(coroutine.create(os.exit), 3)) end,
    ["with a __close pending"] = function(note)
      local _ <close> = stop.on_close(function() note("closed") end)
      os.exit(3)
    end,
    ["with a __close pending in a coroutine"] = function(note)
      coroutine.wrap(function()
        local _ <close> = stop.on_close(function() note("closed") end)
        os.exit(3)
      end)()
    end,
  }
  for _, name in ipairs(stop.names(exits)) do
    it(name .. " fails that task, and runs no more of it", function()
      local pool <close>, notes = luapool.single(), luapool.channel()
      local err = stop.failure(pool:submit(exits[name], function(value) notes:send(value) end))
      assert.same({ "failed", 0 }, { err.kind, #notes })
      stop.mentions(err.message, "os.exit(3)")
      carries_on(pool)
    end)
  end

  it("does not end the program from init, a finalizer, a captured copy or the caller's thread", function()
    stop.exited(stop.script [[
      local exit, pool = os.exit, luapool.new { max = 1, queue = 0, on_full = "caller_runs" }
      local gate <close> = support.occupy(pool)
      print(stop.failure(luapool.single { init = function() os.exit(3) end }:submit(os.time)).kind)
      print(stop.failure(pool:submit(function() exit(3) end)).kind)
      print((luapool.single():submit(function() setmetatable({}, { __gc = function() os.exit(3) end }) end):try()))
    ]], 0, "failed\nfailed\ntrue\n")
  end)
end)
