-- luacheck: globals LOG helper
local luapool = require "luapool"
local support = require "spec.support"
local lpeg = require "lpeg"
local raises = support.raises

describe("a value that cannot travel", function()
  local pool, file
  before_each(function() pool, file = luapool.single(), io.tmpfile() end)
  after_each(function()
    pool:close()
    file:close()
  end)

  local function refused(text, ...)
    local call = table.pack(...)
    return raises(function() pool:submit(table.unpack(call, 1, call.n)) end, text)
  end

  describe("is refused at submit with a one-line cure:", function()
    for _, kind in ipairs {
      { function() return file end, "a userdata (FILE*)", "open it inside the task" },
      { function() return coroutine.create(print) end, "a coroutine", "create the coroutine inside the task" },
      { function() return lpeg.P "a" end, "a userdata (lpeg-pattern)", "luapool.worker_local" },
      { function() return ("a"):gmatch "." end, "a C function", "get it inside the task" },
    } do
      local make, what, cure = table.unpack(kind)
      it(what, function()
        local err = raises(function() pool:submit(type, make()) end, "argument 1 is " .. what, cure)
        assert.is_nil(tostring(err):find "\n")
      end)
    end

    it("a wrapped coroutine as the task", function() refused("the task is a C function", coroutine.wrap(print)) end)
  end)

  describe("is named by its path", function()
    it("through an upvalue and fields", function()
      local self = { db = { handle = file } }
      refused("upvalue 'self' -> .db.handle is a userdata", function() return self end)
    end)

    it("through a later argument, indices and odd keys", function()
      refused('argument 3 -> .rows[2]["first name"][true] is', type, 1, nil, {
        rows = { {}, { ["first name"] = { [true] = file } } },
      })
    end)

    it("through the upvalues of helpers", function()
      local function inner() return file end
      local helpers = { inner }
      refused("upvalue 'helpers' -> [1] -> upvalue 'file' is", function() return helpers end)
    end)

    it("as a key, and in a metatable", function()
      refused("argument 1 -> a key is", type, { [file] = true })
      refused("argument 1 -> its metatable -> .__index.out is", type, setmetatable({}, { __index = { out = file } }))
    end)

    it("through a global", function()
      LOG = { out = file }
      function helper() return LOG end
      refused("global 'LOG' -> .out is", function() return helper() end)
    end)

    it("through a sandbox", function()
      refused("upvalue '_ENV' -> .out is", load("return 1", "=sandbox", "t", { out = file }))
    end)

    it("by the shortest way round a cycle", function()
      local node = { out = file }
      node.next = { next = node }
      refused("argument 1 -> .out is", type, node)
    end)

    it("briefly, however deep it lies", function()
      local list = { out = file }
      for _ = 1, 100000 do list = { next = list } end
      local err = tostring(refused("more steps) -> .next.next.next.next.next.out is", type, list))
      assert.is_true(#err < 400, err)
    end)
  end)

  it("is reported at the line of the submit", function()
    local line = debug.getinfo(1, "l").currentline
    raises(function() pool:submit(type, file) end, ("refusals_spec.lua:%d:"):format(line + 1))
  end)

  it("leaves the pool as it was", function()
    refused("argument 2", type, luapool.channel(), file)
    assert.equal(0, pool:stats().submitted)
    assert.equal("table", pool:submit(type, {}):get())
  end)

  it("is no obstacle in a global that the task does not read", function()
    LOG = file
    assert.equal(1, pool:submit(function() return 1 end):get())
  end)

  describe("in a global, when the pool has an init,", function()
    local function read() return LOG end

    it("is no obstacle if the worker has that global", function()
      local prepared <close> = luapool.single { init = function() LOG = "the worker's" end }
      LOG = file
      assert.equal("the worker's", prepared:submit(read):get())
    end)

    it("fails the task if the worker lacks it", function()
      local prepared <close> = luapool.single { init = function() end }
      LOG = file
      raises(function() prepared:submit(read):get() end, "global 'LOG' is a userdata (FILE*)", "inside the task")
    end)
  end)

  it("in a result fails the future, and the worker carries on", function()
    local ok, err = pool:submit(function() return 1, { worker = coroutine.create(print) } end):try()
    assert.same({ false, "failed" }, { ok, err.kind })
    assert.matches("result 2 -> .worker is a coroutine", err.message, 1, true)
    assert.equal("number", pool:submit(type, 1):get())
  end)

  it("in an error value fails the future, with the message kept", function()
    local ok, err = pool:submit(function() error { message = "disk full", out = io.tmpfile() } end):try()
    assert.same({ false, "failed" }, { ok, err.kind })
    assert.is_nil(err.value)
    raises(function() error(err.message) end, "disk full", "the error value -> .out is a userdata")
  end)

  it("in a preload function fails only the task that requires it", function()
    package.preload.logger = function() return file end
    finally(function() package.preload.logger = nil end)
    assert.equal("number", pool:submit(type, 1):get())
    raises(function() pool:submit(require, "logger"):get() end, "package.preload['logger']", "upvalue 'file' is")
  end)

  it("is refused by the other calls that copy", function()
    local function holder() return file end
    raises(function() pool:execute(holder) end, "upvalue 'file' is")
    raises(function() pool:map(holder, { 1 }) end, "upvalue 'file' is")
    raises(function() pool:map(type, { 1, { out = file } }) end, "2 -> .out is")
    raises(function() pool:submit(type, 1):next(holder) end, "upvalue 'file' is")
    raises(function() luapool.single { init = holder } end, "init", "upvalue 'file' is")
  end)
end)

describe("too many values", function()
  it("are refused, with the limit and a cure", function()
    local pool <close> = luapool.single()
    assert.equal(249000, pool:submit(select, "#", table.unpack({}, 1, 249000)):get())
    raises(function() pool:submit(select, "#", table.unpack({}, 1, 250001)) end, "250000", "put them in a table")
    raises(function() pool:submit(table.unpack, {}, 1, 250001):get() end, "250000", "put them in a table")
  end)
end)
