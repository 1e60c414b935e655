-- Where a task differs from a plain call: it works on copies, and on the worker's own modules.
-- luacheck: globals TOTAL LIMIT
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"
local same = require "spec.support.same"

local pool
local function run(...) return pool:submit(...):get(support.PATIENCE) end

before_each(function() pool = luapool.single() end)
after_each(function() pool:close() end)

describe("a copy", function()
  it("takes the task's changes, which neither come back nor reach the next task", function()
    local count, list = 0, {}
    TOTAL = 0
    local function change()
      count, list[#list + 1], TOTAL = count + 1, true, TOTAL + 1
      return { count, #list, TOTAL }
    end
    same({ { 1, 1, 1 }, { 1, 1, 1 } }, { run(change), run(change) })
    same({ 0, 0, 0 }, { count, #list, TOTAL })
  end)

  it("is made at submit", function()
    local gate = support.occupy(pool)
    local row, label = { 1 }, "early"
    LIMIT = 1
    local future = pool:submit(function(argument) return { argument[1], label, LIMIT } end, row)
    row[1], label, LIMIT = 2, "late", 2
    gate:close()
    same({ 1, "early", 1 }, future:get())
  end)

  it("of a script's class comes back as another class with the same methods", function()
    local Class = { __index = { answer = function() return 42 end } }
    local back = run(setmetatable, {}, Class)
    assert.equal(42, back.answer())
    assert.is_false(rawequal(Class, getmetatable(back)))
  end)

  it("of a long result outlives the worker that made it", function()
    local future = pool:submit(string.rep, "ab", 1 << 19)
    pool:close()
    assert.is_true(future:get() == ("ab"):rep(1 << 19))
  end)

  it("of a returned closure adds nothing to the caller's globals", function()
    local read = run(function()
      _G.MADE_IN_TASK = 1
      return function() return MADE_IN_TASK end -- luacheck: ignore 113
    end)
    assert.equal(1, read())
    assert.is_nil(rawget(_G, "MADE_IN_TASK"))
  end)
end)

describe("an error value", function()
  local function raised(value)
    local ok, err = pool:submit(error, value, 0):try()
    same({ false, "failed" }, { ok, err.kind })
    return err
  end

  it("is copied like any other value", function()
    local cyclic = { code = 42 }
    cyclic.self = cyclic
    for _, value in ipairs { { code = 42 }, cyclic, 42, 1.5, false, "a\0b", print } do
      same(value, raised(value).value)
    end
  end)

  it("that is a table shows its fields in the message", function()
    assert.matches("code = 42", raised({ code = 42 }).message, 1, true)
  end)

  it("may be nil", function()
    local err = raised(nil)
    same({ "nil" }, { err.message, err.value })
  end)

  it("keeps its module's class", function()
    local shapes = require "spec.values.app.shapes"
    assert.is_true(shapes.is_box(raised(shapes.box(1, 2)).value))
  end)
end)

describe("what goes by name is the worker's own:", function()
  it("a module's private state starts as it was at load", function()
    local store = require "spec.values.app.store"
    assert.is_true(store.next_id() < store.next_id())
    same({ 1, 1 }, { run(store.next_id), run(store.next_id) })
  end)

  it("a field that the script set in a module is absent, unless init sets it", function()
    local shapes = require "spec.values.app.shapes"
    local function configure() shapes.scale = 2 end
    local function read() return shapes.scale end
    configure()
    local prepared <close> = luapool.single { init = configure }
    assert.is_nil(run(read))
    assert.equal(2, prepared:submit(read):get())
  end)

  it("a global that init set wins over the submitter's", function()
    local prepared <close> = luapool.single { init = function() LIMIT = "init" end }
    LIMIT = "submitter"
    assert.equal("init", prepared:submit(function() return LIMIT end):get())
  end)

  it("a standard global is the standard one, whatever the script made of it", function()
    local result = support.script [[
      local pool <close> = require("luapool").single()
      function tostring() return "replaced" end
      io.write(pool:submit(function() return tostring(1) end):get())
    ]]
    same({ status = 0, stdout = "1", stderr = "" }, result)
  end)

  it("a global whose name is computed is not carried", function()
    _G.COMPUTED = 1
    assert.is_nil(run(function(name) return _G[name] end, "COMPUTED"))
  end)

  it("Penlight loads its modules on demand if init requires it", function()
    local prepared <close> = luapool.single { init = function() require "pl" end }
    assert.equal("a", prepared:submit(load "return stringx.strip ' a '"):get())
  end)

  it("a module that the worker cannot load fails the task, naming it", function()
    local folder <close> = support.folder()
    local before = package.path
    finally(function() package.path = before end)
    package.path = folder.path .. "/?.lua;" .. before
    folder:write("fickle.lua", "return function() end")
    local fickle = require "fickle"
    folder:write("fickle.lua", "error 'not here'")
    support.raises(function() run(fickle) end, "fickle.lua", "not here")
  end)
end)

describe("the submitter's package.path", function()
  it("reaches workers when it was set before the pool was made, and their subtasks", function()
    local folder <close> = support.folder()
    folder:write("answer.lua", "return 42")
    local result = support.script(([[
      package.path = %q .. package.path
      local luapool = require "luapool"
      local outer <close>, inner = luapool.single(), luapool.single()
      io.write(outer:submit(function() return (inner:submit(require, "answer"):get()) end):get())
    ]]):format(folder.path .. "/?.lua;"))
    same({ status = 0, stdout = "42", stderr = "" }, result)
  end)
end)

describe("luapool loaded again into one state", function()
  it("takes the handles of the first load", function()
    local channel = luapool.channel()
    package.loaded.luapool = nil
    local again = require "luapool"
    local other <close> = again.single()
    local back = other:submit(function() return channel:send(luapool.worker_id() == again.worker_id()) and channel end)
    assert.equal(channel, back:get())
    same({ true, true }, { channel:receive(0) })
  end)
end)

describe("the names of functions and classes", function()
  local SHAPES = "local M = { Point = {} } M.Point.__index = M.Point function M.Point.area() end "
    .. "function M.new() return setmetatable({}, M.Point) end return M"
  local function new_point() return require("shapes").new() end

  it("are not taken from what a worker's first task had changed", function()
    run(function()
      _G.print, _G.string.upper, _G.string.lower = function() end, string.lower, string.upper -- luacheck: ignore 122
      return { {} }
    end)
    same({ print, string.upper }, { run(function() return print, string.upper end) })
  end)

  it("hold for a module that is loaded again and again", function()
    local _ <close> = reset.modules { shapes = SHAPES }
    local shapes = require "shapes"
    for _ = 1, 50 do
      assert.equal(shapes.Point, getmetatable(run(function()
        package.loaded.stub = true
        collectgarbage()
        return new_point()
      end)))
    end
  end)

  it("load a module that the receiver has marked as false", function()
    local _ <close> = reset.modules { shapes = SHAPES }
    local future = pool:submit(new_point)
    future:wait()
    package.loaded.shapes = false
    local point = future:get()
    assert.equal(package.loaded.shapes.Point, getmetatable(point))
  end)

  it("raise when the receiver has replaced a class with a function", function()
    local _ <close> = reset.modules { shapes = SHAPES }
    local future = pool:submit(new_point)
    future:wait()
    require("shapes").Point = function() end
    support.raises(function() future:get() end, "class is a function")
  end)
end)

describe("a loader in the submitter's package.preload", function()
  it("can be called by a task without arguments", function()
    package.preload.answer = function() return 42 end
    finally(function() package.preload.answer = nil end)
    assert.equal(42, run(function() return package.preload.answer() end))
  end)
end)

describe("a chain of coroutines that close each other", function()
  it("ends in a task as in plain Lua", function()
    local function close_chain(length)
      local last
      for _ = 1, length do
        local previous = last
        last = coroutine.create(function()
          local _ <close> = setmetatable({}, { __close = function()
            if previous then assert(coroutine.close(previous)) end
          end })
          coroutine.yield()
        end)
        coroutine.resume(last)
      end
      return (coroutine.close(last))
    end
    same({ true, close_chain(1000) }, { run(close_chain, 10), run(close_chain, 1000) })
  end)
end)
