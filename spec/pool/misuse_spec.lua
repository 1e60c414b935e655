local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local NAN = 0 / 0

-- Each case is the texts that the error must have, and the options as its named fields.
local function each_case(cases, try)
  for _, case in ipairs(cases) do
    local options, words = {}, {}
    for name, value in pairs(case) do
      if type(name) == "string" then
        options[name] = value
        words[#words + 1] = ("%s = %s"):format(name, type(value) == "table" and "{ ... }" or ("%q"):format(value))
      end
    end
    table.sort(words)
    it("refuses " .. table.concat(words, ", "), function() try(options, table.unpack(case)) end)
  end
end

describe("luapool.new", function()
  each_case({
    { "unknown option 'keepalive'", "did you mean 'keep_alive'?", keepalive = 1 },
    { "did you mean 'queue'?", qeueu = 1 },
    { "did you mean 'max'?", workers = 4 },
    { "did you mean 'max'?", max_workers = 4 },
    { "did you mean 'max_tasks'?", max_task = 4 },
    { "did you mean 'on_full'?", policy = "abort" },
    { "did you mean 'time_limit'?", timeout = 1 },
    { "'on_full'", "did you mean 'caller_runs'?", on_full = "callerruns" },
    { "'grow'", "did you mean 'eager'?", grow = "eagre" },
    { "'reset'", "did you mean 'rollback'?", reset = "roll_back" },
    { "'on_full'", "number", on_full = 1 },
    { "'core'", "at least 0", core = -1 },
    { "'core'", "'max' must be given", core = 0 },
    { "'core' (3)", "'max' (2)", core = 3, max = 2 },
    { "'max'", "at least 1", max = 0 },
    { "'max'", "integer", max = 1.5 },
    { "'max'", "string", max = "4" },
    { "'max'", max = NAN },
    { "'max'", max = 1 << 29 },
    { "'max'", max = (1 << 32) + 1 },
    { "'max'", max = math.huge },
    { "'core'", core = 1 << 29 },
    { "'queue'", "at least 0", queue = -1 },
    { "'queue'", queue = -math.huge },
    { "'queue_bytes'", queue_bytes = 0 },
    { "'keep_alive'", keep_alive = -1 },
    { "'keep_alive'", keep_alive = NAN },
    { "'core_timeout'", "'keep_alive'", core_timeout = true, keep_alive = 0 },
    { "'core_timeout'", "true or false", core_timeout = 1 },
    { "'name'", "string", name = 7 },
    { "'name'", "zero byte", name = "a\0b" },
    { "'init'", "function", init = "module" },
    { "'before'", "function", before = {} },
    { "'after'", "function", after = true },
    { "'terminated'", "function", terminated = false },
    { "'keep'", "list of names", keep = "module" },
    { "'keep'", "list of names", keep = { module = true } },
    { "'time_limit'", time_limit = 0 },
    { "'time_limit'", time_limit = -1 },
    { "'time_limit'", time_limit = NAN },
    { "'memory_limit'", memory_limit = 100 },
    { "'max_tasks'", max_tasks = 0 },
    { "'stack_size'", stack_size = 1 },
    { "'stack_size'", stack_size = math.huge },
    { "'nice'", "-20 to 19", nice = 20 },
  }, function(options, ...) support.raises(function() luapool.new(options) end, "misuse_spec.lua:", ...) end)

  it("refuses options that are not a table of names", function()
    support.raises(function() luapool.new(4) end, "table expected, got number")
    support.raises(function() luapool.new { 4 } end, "unknown option [1]")
  end)

  it("refuses a hook that cannot travel, with the path to the cause", function()
    local job = coroutine.create(print)
    support.raises(function() luapool.new { init = function() return job end } end, "'init'", "upvalue 'job'")
  end)
end)

describe("a preset", function()
  it("refuses an impossible number of workers", function()
    for _, size in ipairs { 0, -1, 1.5, "2", math.huge, 1 << 29, {} } do
      support.raises(function() luapool.fixed(size) end, "#1", "fixed")
    end
    support.raises(function() luapool.fixed() end, "number expected")
  end)

  it("refuses sizes that contradict it", function()
    support.raises(function() luapool.fixed(2, { max = 4 }) end, "'max'", "luapool.fixed")
    support.raises(function() luapool.single { core = 0 } end, "'core'", "luapool.single")
  end)
end)

describe("on a live pool,", function()
  local pool
  before_each(function() pool = luapool.single() end)

  local function changes_nothing(misuse, ...)
    local before = pool:stats()
    local err = support.raises(misuse, ...)
    assert.equal("string", type(err)) -- not a rejection
    assert.same(before, pool:stats())
    assert.equal("usable", pool:submit(pools.echo, "usable"):get())
    pool:close()
    pool = luapool.single()
  end

  describe("submit", function()
    each_case({
      { "unknown option 'priorty'", "did you mean 'priority'?", priorty = 1 },
      { "did you mean 'time_limit'?", timeout = 1 },
      { "did you mean 'every'?", interval = 1 },
      { "'name'", "string", name = 1 },
      { "'priority'", "integer", priority = 0.5 },
      { "'priority'", priority = math.maxinteger },
      { "'priority'", priority = math.mininteger },
      { "'time_limit'", time_limit = 0 },
      { "'time_limit'", "seconds", time_limit = "1" },
      { "'start_within'", start_within = -1 },
      { "'start_within'", start_within = NAN },
      { "'delay'", delay = NAN },
      { "'every'", "'between'", every = 1, between = 1 },
    }, function(options, ...) changes_nothing(function() pool:submit(options, pools.noop) end, ...) end)
  end)

  for _, call in ipairs { "submit", "execute" } do
    it(call .. " needs a function", function()
      changes_nothing(function() pool[call](pool) end, "function expected")
      changes_nothing(function() pool[call](pool, nil, 1) end, "function expected, got nil")
      changes_nothing(function() pool[call](pool, "return 1") end, "function expected, got string")
      changes_nothing(function() pool[call](pool, { name = "alone" }) end, "function expected")
      changes_nothing(function() pool[call](pool, {}, {}) end, "function expected, got table")
    end)

    it(call .. " refuses a value that cannot travel, with the path to it", function()
      local settings = { db = { job = coroutine.create(print) } }
      changes_nothing(function() pool[call](pool, pools.noop, 1, settings) end, "argument 2", ".db.job")
      changes_nothing(function() pool[call](pool, function() return settings end) end, "upvalue 'settings'", ".db.job")
    end)
  end

  it("every method says so when it is called with a dot", function()
    for _, call in ipairs {
      "submit", "execute", "prestart", "configure", "shutdown", "shutdown_now", "cancel_all", "await_termination",
      "close", "state", "stats", "invoke_all", "invoke_any",
    } do
      changes_nothing(function() pool[call] { pools.noop } end, "luapool.pool")
    end
  end)

  it("configure needs a table", function()
    changes_nothing(function() pool:configure() end, "table expected")
  end)

  it("configure says that an option of luapool.new cannot be changed", function()
    changes_nothing(function() pool:configure { grow = "eager" } end, "'grow' cannot be changed on a live pool")
  end)

  it("await_termination refuses a timeout that is no number", function()
    changes_nothing(function() pool:await_termination(NAN) end, "NaN")
    changes_nothing(function() pool:await_termination("1") end, "number expected")
  end)
end)

describe("a future", function()
  it("refuses bad arguments whether or not it has settled, and leaves the task alone", function()
    local pool <close> = luapool.single()
    local gate, future = support.occupy(pool)
    for _, status in ipairs { "running", "done" } do
      for _, call in ipairs { "get", "try", "wait", "stopped" } do
        support.raises(function() future[call](future, NAN) end, "NaN")
        support.raises(function() future[call](future, "1") end, "number expected")
        support.raises(function() future[call](pool) end, "luapool.future")
      end
      support.raises(function() future:cancel("no") end, "boolean expected")
      assert.equal(status, future:status())
      gate:close()
      future:wait()
    end
  end)
end)

describe("sleep", function()
  it("needs a number, and lasts at least that long", function()
    support.raises(function() luapool.sleep() end, "number expected")
    support.raises(function() luapool.sleep(NAN) end, "NaN")
    local start = luapool.now()
    luapool.sleep(-1)
    luapool.sleep(0.01)
    assert.is_true(luapool.now() - start >= 0.01)
  end)
end)
