-- luacheck: ignore 122 142 143
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

local is_slow = support.sanitizer or os.getenv("LUAPOOL_PORTABLE")

describe("a worker's memory", function()
  local modules
  setup(function()
    modules = reset.modules {
      app = "Registered = {} local last return { seen = {}, note = function(value) last = value end }",
      broken = "Half = {} error('boom')",
    }
  end)
  teardown(function() modules:remove() end)

  -- Runs `task` for each number up to `count`, on one state, and compares its heap after a tenth and at the end.
  local function assert_flat(count, task)
    local run <close>, builds = reset.counting_worker()
    local function measure_after(first, last)
      for i = first, last do run.pool:execute(task, i) end
      return run(function() return collectgarbage() and collectgarbage("count") end), run.pool:stats().watched_bytes
    end
    local early, early_watched = measure_after(1, count // 10)
    local late, late_watched = measure_after(count // 10 + 1, count)
    assert.is_true(late < early + 32, ("the heap grew from %.0f to %.0f KiB"):format(early, late))
    assert.same({ early_watched, 1, 0 }, { late_watched, #builds, run.pool:stats().failed })
  end

  it("is flat over a million tasks that each leave something new", function()
    assert_flat(is_slow and 20000 or 1000000, function(i) _G.last, utf8["key" .. i] = { i }, i end)
  end)

  local user = luapool.task_local()
  local count = is_slow and 1000 or 5000
  for name, task in pairs {
    ["write to a module and a task-local"] = function(i)
      local app, key = require "app", "key" .. i
      _G[key], app.seen[i] = { i }, key
      app.note(key)
      user:set(key)
    end,
    ["leave finalizers"] = function() _G.object = setmetatable({}, { __gc = type }) end,
    ["change settings"] = function()
      debug.sethook(function() end, "c")
      debug.upvaluejoin(require("app").note, 1, function() return count end, 1)
      io.output(io.stderr)
    end,
    ["load modules beside a stub"] = function(i) package.loaded["stub" .. i] = true require "app" end,
    ["fail to load a module"] = function(i) pcall(require, "broken") pcall(require, "absent" .. i) end,
    ["make cjson instances"] = function() require("cjson").new().encode_number_precision(3) end,
    ["leave luv timers"] = function() require("luv").new_timer():start(1000, 0, type) end,
    ["load luv beside a stub"] = function() package.loaded.stub = true require "luv" end,
    ["make a worker_local of their own"] = function()
      require("luapool").worker_local(function() return { ("x"):rep(100) } end):get()
    end,
    ["make a worker_local of a closure"] = function()
      require("luapool").worker_local(function() return function() return count end end):get()
    end,
  } do
    it("is flat over tasks that " .. name, function() assert_flat(count, task) end)
  end
end)
