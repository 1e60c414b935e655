-- After a function that only computes, the reset looks for no changes. Yet an operator can run any code.
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

local function add(a, b) return a + b end
local function join(a, b) return a .. b end
local function leaked() return rawget(_G, "LEAK") end

local function leak()
  _G.LEAK = (_G.LEAK or 0) + 1
  return _G.LEAK
end

local function overload()
  getmetatable("").__add = leak
  debug.setmetatable(0, { __len = leak })
  debug.setmetatable(nil, { __concat = leak })
end

-- Applies each overloaded operator, and fails if a change outlasts it. Gives what the operators gave.
local function operate(run)
  local results = {}
  for i, call in ipairs { { add, "10", 1 }, { function(n) return #n end, 5 }, { join, "a" } } do
    local ok, result = run.pool:submit(table.unpack(call)):try(support.PATIENCE)
    results[i] = ok and result
    assert.is_nil(run(leaked))
  end
  return results
end

describe("a task that only computes leaves no change", function()
  local modules
  setup(function()
    modules = reset.modules {
      operators = "getmetatable('').__add = function() LEAK = 1 return 1 end return { add = function() end }",
    }
  end)
  teardown(function() modules:remove() end)

  for _, hook in ipairs { "init", "before" } do
    it("through operators that " .. hook .. " overloaded", function()
      local run <close> = reset.worker { [hook] = overload }
      assert.same({ 1, 1, 1 }, operate(run))
    end)
  end

  for name, earlier in pairs {
    ["an earlier task"] = overload,
    ["a module"] = function() require "operators" end,
    ["a worker_local's factory"] = function() luapool.worker_local(overload):get() end,
    ["a worker_local's module"] = function() luapool.worker_local(function() return require "operators" end):get() end,
    ["a finalizer"] = function() setmetatable({}, { __gc = overload }) end,
  } do
    it("after " .. name .. " overloaded operators", function()
      local run <close> = reset.worker()
      for _ = 1, 2 do
        run(earlier)
        assert.same({ 11, false, false }, operate(run))
      end
    end)
  end

  it("through the metamethod of an argument, a map's item or a parent's result", function()
    local run <close> = reset.worker()
    local operand = setmetatable({}, { __add = leak })
    assert.same({ 1 }, { run(add, operand, 1), run(leaked) })
    assert.same({ 11, 1, 1, 14, 1 }, run.pool:map(add, { 10, operand, operand, 10, operand }, { chunk = 5 }))
    assert.same({ 1 }, { run.pool:submit(function() return operand, 1 end):next(add):get(), run(leaked) })
  end)

  it("through the globals that an argument carries", function()
    local run <close> = reset.worker()
    local carrier = assert(load("return function() return LEAK end", "=carrier", "t"))()
    finally(function() _G.LEAK = nil end)
    _G.LEAK = 1
    run(function(unused) return not unused end, carrier)
    _G.LEAK = nil
    assert.is_nil(run(leaked))
  end)

  it("when it fails", function()
    local run <close> = reset.worker()
    local operand = setmetatable({}, { __add = function() error(leak()) end })
    assert.is_true(run(add, 1, 1) == 2 and not run.pool:submit(add, operand, 1):try())
    assert.is_nil(run(leaked))
  end)

  it("when its garbage makes the collector run an older finalizer", function()
    local run <close> = reset.worker()
    local cache = luapool.worker_local(function() return { setmetatable({}, { __gc = leak }) } end)
    run(function() cache:get() end)
    local gate = support.occupy(run.pool) -- an idle worker would collect
    run.pool:execute(function() cache:get()[1] = nil end)
    run.pool:execute(function()
      local text = ""
      for _ = 1, 5000 do text = text .. "0123456789" end
      return #text
    end)
    local later = run.pool:submit(leaked)
    gate:close()
    assert.is_nil(later:get(support.PATIENCE))
  end)
end)
