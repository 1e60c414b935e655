-- Random sequences of mutating tasks must observe the same under "rollback" as under "fresh".
local reset = require "spec.support.reset"
local support = require "spec.support"

local SEEDS, TASKS = support.sanitizer and 4 or 20, 20

-- What a task runs. It is a chunk of its own, so that it holds on to the functions that a task may replace.
local PLAYER = [[
  local type, next, rawset, pcall, require, ipairs = type, next, rawset, pcall, require, ipairs
  local getupvalue, setupvalue = debug.getupvalue, debug.setupvalue
  local getmetatable, setmetatable = debug.getmetatable, debug.setmetatable
  local sort, concat, format, globals, loaded = table.sort, table.concat, string.format, _G, package.loaded
  local roots = { _G, string, math, getmetatable(""), getmetatable(io.stdout).__index }

  -- The tables and Lua functions within reach, in a fixed order, and a text that describes them all.
  local function survey(modules)
    local objects, numbers, lines = {}, { [package] = "package" }, {}
    local function name(value)
      local kind = type(value)
      if kind == "userdata" then return kind end
      if kind ~= "table" and kind ~= "function" then return format("%q", value) end
      if not numbers[value] then objects[#objects + 1], numbers[value] = value, "#" .. #objects + 1 end
      return numbers[value]
    end
    for _, root in ipairs(roots) do name(root) end
    for _, module in ipairs(modules) do lines[#lines + 1] = module .. "=" .. name(loaded[module]) end
    local own = {}
    for position, object in ipairs(objects) do
      if type(object) == "table" then
        local keys, texts = {}, {}
        for key in next, object do keys[name(key)], texts[#texts + 1] = key, name(key) end
        sort(texts)
        for i, text in ipairs(texts) do texts[i] = text .. "=" .. name(object[keys[text] ]) end
        lines[#lines + 1] = format("#%d %s {%s}", position, name(getmetatable(object)), concat(texts, ","))
        own[#own + 1] = object
      elseif getupvalue(object, 1) == "cell" then
        local _, value = getupvalue(object, 1)
        lines[#lines + 1], own[#own + 1] = format("#%d cell %s", position, name(value)), object
      end
    end
    return own, concat(lines, "\n")
  end

  local steps = {}
  function steps.require(_, _, _, module) pcall(require, module) end
  function steps.set(target, key, value) rawset(target, key, value) end
  function steps.link(target, key, _, _, other) rawset(target, key, other) end
  function steps.nest(target, key, value) rawset(target, key, { value }) end
  function steps.fill(target, _, value) for i = 1, 40 do rawset(target, i, value) end end
  function steps.clear(target) if target ~= globals then for key in next, target do rawset(target, key, nil) end end end
  function steps.metatable(target, _, value) setmetatable(target, value and { tag = value } or nil) end
  function steps.finalizer(target, key)
    rawset(globals, "armed", setmetatable({}, { __gc = function() rawset(target, key, "finalized") end }))
  end

  return function(plan, modules)
    local _, before = survey(modules)
    for _, module in ipairs(plan.first) do pcall(require, module) end
    local objects = survey(modules)
    for _, step in ipairs(plan) do
      local target, other = objects[step.target % #objects + 1], objects[step.other % #objects + 1]
      if type(target) == "function" then
        setupvalue(target, 1, step.value)
      else
        steps[step.kind](target, step.key, step.value, step.module, other)
      end
    end
    local _, after = survey(modules)
    return { before = before, after = after }
  end
]]

local function pick(list, count) return list[math.random(count or #list)] end

local KEYS = { "a", "b", "c", "data", "floor", "rep", "close", 1, 2, 3, 100, 0.5, true }
local VALUES = { 1, 1.0, -0.0, 0.0, 0 / 0, "text", ("long"):rep(20), false, true }
local KINDS = { "set", "set", "set", "link", "nest", "fill", "clear", "metatable", "require" }

-- A module's load sees the baseline, by design. So the ones that load after a task has begun to mutate read
-- nothing that it can change; the ones that load first may build on each other.
local EFFECTS = {
  "Global_$ = M", "string.added_$ = M.get", "math.value_$ = $", "M.data.self = M",
  "setmetatable(M, { __name = 'm$' })", "Winner = $",
  -- Each removes a function of its own: a write that changes nothing is not recorded, by design.
  "os[({ 'clock', 'date', 'getenv', 'time',"
    .. " [11] = 'exit', [12] = 'remove', [13] = 'rename', [14] = 'tmpname' })[$]] = nil",
}
local SHARED_EFFECTS = {
  "Space = Space or {} Space.m$ = M", "Count = (Count or 0) + 1", "table.insert(require('base').data, $)",
  "require('base').set($)",
}

local function module_source(number, lines)
  local head = "local cell, M = $, { data = { $ } } function M.get() return cell end function M.set(v) cell = v end "
  return ((head .. table.concat(lines, " ") .. " return M"):gsub("%$", number))
end

local function random_modules()
  local sources = { player = PLAYER, base = module_source(0, {}) }
  for i = 1, 4 do
    local late, early = { pick(EFFECTS), pick(EFFECTS) }, { pick(EFFECTS), pick(SHARED_EFFECTS) }
    if i > 1 then
      table.insert(late, math.random(3), ("M.needs = require 'late%d'"):format(math.random(i - 1)))
      local needed = pick { "early", "late" } .. math.random(i - 1)
      table.insert(early, math.random(3), ("M.needs = require %q"):format(needed))
    end
    sources["late" .. i], sources["early" .. i] = module_source(i, late), module_source(10 + i, early)
  end
  return sources
end

local MODULES = { "base", "early1", "early2", "early3", "early4", "late1", "late2", "late3", "late4" }

local function random_plan()
  local plan = { first = {}, fails = math.random(5) == 1 }
  for i = 1, math.random(0, 3) do plan.first[i] = pick(MODULES) end
  for i = 1, math.random(0, 12) do
    plan[i] = { kind = pick(KINDS), target = math.random(1000), other = math.random(1000), key = pick(KEYS),
      value = pick(VALUES, #VALUES + 2), module = "late" .. math.random(4) }
  end
  if math.random(4) == 1 then
    plan[#plan + 1] = { kind = "finalizer", target = math.random(1000), other = 0, key = "a" }
  end
  return plan
end

local function play(plan)
  local error = error
  local seen = require "player"(plan, MODULES)
  return plan.fails and error(seen) or seen
end

local function first_difference(expected, actual)
  local next_line = (actual .. "\nend"):gmatch("[^\n]+")
  for line in (expected .. "\nend"):gmatch("[^\n]+") do
    local other = next_line()
    if line ~= other then return ("fresh: %s\nrollback: %s"):format(line, other) end
  end
end

describe("random mutating tasks", function()
  teardown(function() math.randomseed() end)

  for seed = 1, SEEDS do
    it("observe the same under rollback as under fresh: seed " .. seed, function()
      math.randomseed(seed)
      local _ <close> = reset.modules(random_modules())
      local preloaded = seed % 2 == 0 and pick(MODULES) or "player"
      local function init() require(preloaded) end
      local rollback <close> = reset.worker { init = init }
      local fresh <close> = reset.worker { init = init, reset = "fresh" }
      local function observe(run, plan)
        local ok, seen = run.pool:submit(play, plan):try(support.PATIENCE)
        assert(ok or type(seen.value) == "table", seen)
        return ok and seen or seen.value
      end
      for task = 1, TASKS do
        local plan = random_plan()
        local expected, actual = observe(fresh, plan), observe(rollback, plan)
        for _, moment in ipairs { "before", "after" } do
          assert.is_nil(first_difference(expected[moment], actual[moment]), ("%s task %d"):format(moment, task))
        end
      end
    end)
  end
end)
