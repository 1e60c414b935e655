local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

describe("an on_reset hook", function()
  local function drain(channel)
    local values = {}
    while #channel > 0 do values[#values + 1] = select(2, channel:receive()) end
    return values
  end

  for _, mode in ipairs { "rollback", "fresh", "none" } do
    it("runs in order after each task, and sees what that left: " .. mode, function()
      local calls = luapool.channel()
      local run <close> = reset.worker { reset = mode, init = function()
        luapool.on_reset(function() calls:send(_G.user) end)
        luapool.on_reset(function() calls:send("second") end)
      end }
      run(function() _G.user = "ana" end)
      run.pool:submit(function() error(rawset(_G, "user", "bo") and "boom") end):try(support.PATIENCE)
      assert.same({ "ana", "second", "bo", "second" }, drain(calls))
    end)

    it("cannot be added by a task: " .. mode, function()
      local run <close> = reset.worker { reset = mode }
      support.raises(function() run(function() luapool.on_reset(print) end) end, "on_reset", "init")
    end)

    it("can be added by a worker_local's factory: " .. mode, function()
      local calls = luapool.channel()
      local value = luapool.worker_local(function() luapool.on_reset(function() calls:send(true) end) end)
      reset.observe(mode, { function() value:get() end })
      assert.equal(2, #calls)
    end)
  end

  it("puts back a setting that lives in C", function()
    local run <close> = reset.worker { init = function()
      local lpeg = require "lpeg"
      luapool.on_reset(function() lpeg.setmaxstack(400) end)
    end }
    local function nests(limit)
      local lpeg = require "lpeg"
      if limit then lpeg.setmaxstack(limit) end
      return (pcall(lpeg.match, lpeg.P { "(" * lpeg.V(1) ^ -1 * ")" }, ("("):rep(1000) .. (")"):rep(1000)))
    end
    assert.same({ true, false }, { run(nests, 10000), run(nests) })
  end)

  it("has its own changes rolled back", function()
    local run <close> = reset.worker { init = function() luapool.on_reset(function() _G.user = "hook" end) end }
    for _ = 1, 2 do assert.is_nil(run(function() return _G.user end)) end
  end)

  describe("of a module", function()
    local modules, calls, run
    before_each(function()
      modules = reset.modules {
        hooked = "require('luapool').on_reset(function() CALLS:send(true) end)",
        global = "Driver = { calls = CALLS } require('luapool').on_reset(function() Driver.calls:send(true) end)",
        broken = "require('luapool').on_reset(function() CALLS:send(true) end) error('boom')",
      }
      local channel = luapool.channel()
      calls, run = channel, reset.worker { init = function() _G.CALLS = channel end }
    end)
    after_each(function()
      local _ <close> = run
      modules:remove()
    end)

    it("is added once, however many tasks require the module", function()
      for _ = 1, 3 do run(function() require "hooked" end) end
      assert.equal(3, #calls)
    end)

    it("goes away with a load that saw a stub", function()
      run(function() package.loaded.stub = {} require "hooked" end)
      run(os.time)
      assert.equal(1, #calls)
    end)

    it("does not pile up when the load fails", function()
      for _ = 1, 3 do run(function() pcall(require, "broken") end) end
      drain(calls)
      run(os.time)
      assert.equal(0, #calls)
    end)

    it("never runs without the module's globals", function()
      local state = luapool.worker_local(function() return {} end)
      run(function() state:get().same = require "global" end)
      run(os.time)
      assert.is_true(run(function() return state:get().same end))
    end)

    it("does nothing in a script", function()
      assert.is_true((require "hooked"))
      assert.equal(0, #calls)
    end)
  end)

  it("that fails is reported, and costs the state but not the result", function()
    local result = support.script [[
      local luapool = require "luapool"
      local pool <close> = luapool.single { init = function()
        print("init")
        luapool.on_reset(function() assert(not DIRTY, "cannot reset") end)
      end }
      print(pool:submit(function() DIRTY = true return "result" end):get())
      print(pool:submit(function() return DIRTY end):get())
    ]]
    assert.equal("init\nresult\ninit\nnil\n", result.stdout)
    assert.matches("cannot reset", result.stderr)
  end)
end)

for _, name in ipairs { "cjson", "cjson.safe" } do
  describe("the hook for " .. name, function()
    local function precision() return (require(name).encode_number_precision()) end
    local function round()
      require(name).encode_number_precision(3)
      return require(name).encode(math.pi)
    end

    for setting, values in pairs {
      encode_number_precision = { 3 }, encode_max_depth = { 2 }, decode_max_depth = { 2 },
      encode_sparse_array = { true, 1, 1 }, encode_invalid_numbers = { "null" }, decode_invalid_numbers = { false },
      encode_keep_buffer = { false },
    } do
      it("puts back " .. setting, function()
        local default = { require(name)[setting]() }
        assert.same({ values, default, values, default }, reset.observe("rollback", {
          function() return { require(name)[setting](table.unpack(values)) } end,
          function() return require(name).encode { 1 } and { require(name)[setting]() } end,
        }))
      end)
    end

    it("keeps one task's rounding out of the next, when the setter is captured", function()
      local set, encode = require(name).encode_number_precision, require(name).encode
      assert.same({ "3.14", encode(math.pi), "3.14", encode(math.pi) }, reset.observe("rollback", {
        function() return set(3) and encode(math.pi) end,
        function() return encode(math.pi) end,
      }))
    end)

    it("goes back to what `init` set, also for an instance", function()
      local run <close> = reset.worker { init = function()
        _G.json = require(name).new()
        _G.json.encode_number_precision(6)
        require(name).encode_number_precision(5)
      end }
      run(function() return round(), _G.json.encode_number_precision(2) end)
      assert.same({ 5, 6 }, { run(precision), run(function() return _G.json.encode_number_precision() end) })
    end)

    it("treats a module's setting as one of its effects", function()
      local _ <close> = reset.modules { money = ("require(%q).encode_number_precision(4)"):format(name) }
      assert.same({ 4, 14, 4, 14 }, reset.observe("rollback", {
        function() return require "money" and precision() end,
        precision,
      }))
    end)

    it("hides a task's setting from a module that loads, and gives it back", function()
      local _ <close> = reset.modules { pi = ("return require(%q).encode(math.pi)"):format(name) }
      local run <close> = reset.worker()
      local encoded, digits = run(function() return round() and require "pi", precision() end)
      assert.same({ require(name).encode(math.pi), 3 }, { encoded, digits })
    end)

    it("leaves an instance in a worker_local alone", function()
      local json = luapool.worker_local(function() return require(name).new() end)
      local run <close> = reset.worker()
      run(function() json:get().encode_number_precision(3) end)
      assert.same({ 3, 14 }, { run(function() return json:get().encode_number_precision() end), run(precision) })
    end)

    it("undoes a call that failed halfway", function()
      local run <close> = reset.worker()
      assert.is_false(run(function() return (pcall(require(name).encode_sparse_array, true, -1)) end))
      assert.is_false(run(function() return (require(name).encode_sparse_array()) end))
    end)

    it("is not fooled by a load that saw a stub", function()
      assert.same({ "3.14", 14, "3.14", 14 }, reset.observe("rollback", {
        function() package.loaded.stub = {} return round() end,
        precision,
      }))
    end)
  end)
end

describe("the hook for luv", function()
  -- Runs the loop for a moment. Gives what other tasks' callbacks did meanwhile, and the number of handles.
  local function visit()
    local uv, handles = require "luv", 0
    uv.walk(function() handles = handles + 1 end)
    local timer, fired = uv.new_timer(), false
    timer:start(2, 0, function()
      fired = true
      uv.stop()
    end)
    uv.run()
    return { fired = fired, intruder = _G.intruder, handles = handles }
  end
  local function intrude() _G.intruder = true end

  local leftovers = {
    ["a timer"] = function(uv) uv.new_timer():start(0, 1, intrude) end,
    ["an unreferenced timer"] = function(uv)
      local timer = uv.new_timer()
      timer:start(0, 1, intrude)
      timer:unref()
    end,
    ["an idle handle"] = function(uv) uv.new_idle():start(intrude) end,
    ["an async handle"] = function(uv) uv.new_async(intrude):send() end,
    ["a handle that is closing"] = function(uv) uv.new_timer():close(intrude) end,
    ["a request"] = function(uv) uv.fs_stat(".", intrude) end,
    ["a request that starts a timer"] = function(uv)
      uv.fs_stat(".", function() uv.new_timer():start(0, 1, intrude) end)
    end,
    ["a listening socket"] = function(uv)
      local server = uv.new_tcp()
      assert(server:bind("127.0.0.1", 0))
      assert(server:listen(1, intrude))
      uv.new_tcp():connect("127.0.0.1", server:getsockname().port, intrude)
    end,
    ["a stopped loop"] = function(uv) uv.stop() end,
    ["a closed loop"] = function(uv) assert(uv.loop_close()) end,
    ["a child process"] = function(uv) assert(uv.spawn("true", {}, intrude)) end,
    ["a callback's error"] = function(uv)
      uv.new_timer():start(0, 1, function() error("boom") end)
      assert(not pcall(uv.run))
    end,
    ["a request whose callback fails"] = function(uv) uv.fs_stat(".", function() error("boom") end) end,
    ["a timer, before a module loads"] = function(uv)
      uv.new_timer():start(0, 1, intrude)
      require "dkjson"
    end,
  }
  for what, leave in pairs(leftovers) do
    for how, stub in pairs { [""] = false, [", in a task with a stub"] = true } do
      it("clears away " .. what .. how, function()
        local clean = { fired = true, handles = 0 }
        assert.same({ true, clean, true, clean }, reset.observe("rollback", {
          function()
            package.loaded.stub = stub or nil
            leave(require "luv")
            return true
          end,
          visit,
        }))
      end)
    end
  end

  it("clears the loop of a task that was cancelled inside it", function()
    local run <close> = reset.worker()
    local started = luapool.channel(1)
    local future = run.pool:submit(function()
      local uv = require "luv"
      uv.new_timer():start(0, 1, function() _G.intruder = started:send(true, 0) end)
      uv.run()
    end)
    assert(started:receive(support.PATIENCE))
    future:cancel()
    assert.same({ fired = true, handles = 0 }, run(visit))
  end)

  it("spares the handles of `init`, of a module and of a worker_local", function()
    local _ <close> = reset.modules { ticker = "return require('luv').new_timer()" }
    local run <close> = reset.worker { init = function()
      _G.timer = require("luv").new_timer()
      _G.timer:start(3600000, 0, print)
    end }
    local timer = luapool.worker_local(function() return require("luv").new_timer() end)
    for _ = 1, 2 do
      assert.same({ false, false, false, true }, run(function()
        return { _G.timer:is_closing(), require("ticker"):is_closing(), timer:get():is_closing(), _G.timer:has_ref() }
      end))
    end
  end)
end)
