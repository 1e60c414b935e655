-- A value that is overwritten in its place is copied back without Lua's API, so these check what that API
-- would have seen to: the collector and the cache of metamethods.
-- luacheck: globals Fixture
local reset = require "spec.support.reset"

local function build_fixture()
  local cell = { "cell" }
  Fixture = {
    field = { "field" },
    list = { { "element" } },
    text = ("long "):rep(20),
    object = setmetatable({}, { __index = function(_, key) return key end }),
    get = function() return cell end,
    set = function(value) cell = value end,
  }
end

describe("a value that tasks overwrite again and again", function()
  for _, mode in ipairs { "incremental", "generational" } do
    it("survives their collections, and comes back: " .. mode, function()
      local run <close> = reset.worker {
        init = function()
          collectgarbage(mode)
          build_fixture()
        end,
      }
      local function overwrite(round)
        local seen = { Fixture.field[1], Fixture.list[1][1], Fixture.get()[1], Fixture.text }
        Fixture.field, Fixture.list[1], Fixture.text = { round }, round, ("new "):rep(20)
        Fixture.set { round }
        if round % 7 == 0 then collectgarbage() end
        for _ = 1, round % 5 do collectgarbage("step") end
        return seen
      end
      for round = 1, 200 do
        assert.same({ "field", "element", "cell", ("long "):rep(20) }, run(overwrite, round))
      end
    end)
  end

  it("is a metamethod again after Lua has noted its absence", function()
    local run <close> = reset.worker { init = build_fixture }
    local function remove_index()
      local before = Fixture.object.name
      getmetatable(Fixture.object).__index = nil
      return before, Fixture.object.name
    end
    for _ = 1, 3 do
      assert.same({ "name" }, { run(remove_index) })
    end
  end)

  it("is gone again if the first task added it", function()
    local run <close> = reset.worker()
    local function add(round)
      local before = rawget(_G, "added")
      rawset(_G, "added", { round })
      if round % 3 == 0 then collectgarbage() end
      return before
    end
    for round = 1, 20 do
      assert.is_nil((run(add, round)))
    end
  end)
end)

it("what finalizers write while the rollback is under way is undone too", function()
  local run <close> = reset.worker()
  local function leave_writers(round)
    local left = {}
    for name in pairs(_G) do
      left[#left + 1] = name:match("^written.*")
    end
    collectgarbage("incremental", 1, 1000, 1)
    for i = 1, round % 40 do
      setmetatable({}, { __gc = function() rawset(_G, "written" .. i % 3, { i }) end })
    end
    rawset(_G, "own", round)
    return left
  end
  for round = 1, 400 do
    assert.same({}, run(leave_writers, round))
  end
end)
