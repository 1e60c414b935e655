local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local function thread_name() return (support.read("/proc/thread-self/comm"):gsub("\n", "")) end

local function niceness()
  return tonumber(support.read("/proc/thread-self/stat"):match("%)" .. (" %S+"):rep(16) .. " (%S+)"))
end

describe("a worker's thread", function()
  it("is named after the pool and the worker", function()
    local pool <close> = luapool.fixed(2, { name = "images" })
    assert.equal("images-1", pool:submit(thread_name):get())
    assert.equal("images-2", pool:submit(thread_name):get())
  end)

  it("keeps its number, and whole characters, when the name is too long", function()
    assert.equal("a-very-long-p-1", luapool.single({ name = "a-very-long-pool-name" }):submit(thread_name):get())
    assert.equal(("é"):rep(6) .. "-1", luapool.single({ name = ("é"):rep(10) }):submit(thread_name):get())
  end)

  it("runs at the pool's nice, and leaves the submitter's alone", function()
    local before = niceness()
    local pool <close> = luapool.single { nice = 19 }
    assert.equal(19, pool:submit(niceness):get())
    assert.equal(before, niceness())
  end)

  it("has a stack of stack_size bytes", function()
    local size = 37 << 20
    local function has_mapping()
      for from, to in support.read("/proc/self/maps"):gmatch("(%x+)%-(%x+) rw%-p 00000000 00:00") do
        local excess = tonumber(to, 16) - tonumber(from, 16) - size
        if excess >= 0 and excess < 1 << 20 then return true end
      end
      return false
    end
    local pool <close> = luapool.single { stack_size = size }
    assert.is_true(pool:submit(has_mapping):get())
  end)

  it("meets Lua's limit on nested C calls before the end of the smallest stack", function()
    local _, stdout = pools.script [[
      local function nest() return (("x"):gsub(".", nest)) end
      print(pools.failure(luapool.single({ stack_size = 16384 }):submit(nest)).message)
    ]]
    assert.matches("stack overflow", stdout)
  end)

  it("has stack enough for tasks that wait on their own pool from deep in C calls", function()
    local _, stdout = pools.script [[
      local pool <close> = luapool.single { stack_size = 1 << 20 }
      local function task(level)
        local function nest(depth)
          if depth > 0 then return (("x"):gsub(".", function() return nest(depth - 1) end)) end
          return level == 0 and "bottom" or pool:submit(task, level - 1):get()
        end
        return nest(150)
      end
      io.write(pool:submit(task, 20):get())
    ]]
    assert.equal("bottom", stdout)
  end)

  it("ends with the pool", function()
    pools.script [[
      local pool = luapool.fixed(4, { name = "short" })
      pools.warm(pool, 4)
      local paths = {}
      for i, future in ipairs(pools.submit_many(pool, 20, support.read, "/proc/thread-self/stat")) do
        paths[i] = "/proc/self/task/" .. future:get():match("%d+") .. "/stat"
      end
      pool:close()
      for _, path in ipairs(paths) do
        support.eventually(function() return not io.open(path) end, "a thread to end")
      end
    ]]
  end)
end)

describe("when no thread can start", function()
  -- The script limits its own address space, so that it has room for everything but another stack.
  local prelude = [[
    local STACK = 256 << 20
    local function limit(bytes)
      local pid = support.read("/proc/self/stat"):match("%d+")
      assert(os.execute(("prlimit --pid %s --as=%s:"):format(pid, bytes)))
    end
    local function forbid_threads()
      limit(support.read("/proc/self/status"):match("VmSize:%s*(%d+)") * 1024 + STACK * 3 // 4)
    end
    local function allow_threads() limit("unlimited") end
  ]]

  it("submit raises and queues nothing, and the pool works once threads can start", function()
    assert.equal("", (pools.script(prelude .. [[
      local pool <close> = luapool.fixed(2, { stack_size = STACK })
      local ran = luapool.channel()
      forbid_threads()
      local err = support.raises(function() pool:submit(pools.send, ran, true) end, "cannot start a worker thread")
      assert(err.kind == "rejected")
      assert(pool:prestart() == 0)
      pools.has(pool, { workers = 0, largest = 0, queued = 0, submitted = 1, rejected = 1 })
      allow_threads()
      pools.warm(pool, 2)
      assert(#ran == 0)
    ]])))
  end)

  it("the pool still terminates", function()
    assert.equal("", (pools.script(prelude .. [[
      local pool = luapool.fixed(2, { stack_size = STACK })
      forbid_threads()
      assert(not pcall(pool.submit, pool, pools.noop))
      pool:shutdown()
      allow_threads()
      assert(pool:state() == "terminated")
    ]])))
  end)

  it("the workers that exist take the tasks, and the pool grows later", function()
    assert.equal("", (pools.script(prelude .. [[
      local pool <close> = luapool.fixed(3, { stack_size = STACK })
      local gate = support.occupy(pool)
      forbid_threads()
      local futures = pools.submit_many(pool, 5, pools.noop)
      pools.has(pool, { workers = 1, largest = 1, queued = 5 })
      gate:close()
      assert(luapool.wait_all(futures, support.PATIENCE))
      allow_threads()
      pools.warm(pool, 3)
      pools.has(pool, { workers = 3, done = 9 })
    ]])))
  end)
end)
