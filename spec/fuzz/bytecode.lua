-- An input that starts with "--" is Lua source. Any other directs the writing of some. The function is dumped with
-- and without debug information; the scan must find its globals, and make a factory of closures that act as it does.
local study = ...
local new_choices = require "spec.fuzz.choices"
local write_source = require "spec.fuzz.source"

local INSTRUCTIONS = 3000

local events

local function note(event, ...)
  events[#events + 1] = event
  for i = 1, math.min(select("#", ...), 4) do
    local value = select(i, ...)
    events[#events + 1] = type(value) == "string" and string.sub(value, 1, 200) or math.type(value) and value
      or type(value)
  end
end

-- A value that allows every operation and notes it, so that a random program gets far.
local anything = setmetatable({}, {})
for event in ("index newindex call close add sub mul div mod pow unm idiv band bor bxor shl shr bnot concat len lt le")
  :gmatch("%a+") do
  getmetatable(anything)["__" .. event] = function(_, operand)
    note(event, operand)
    if event == "call" and type(operand) == "function" then operand(anything) end
    return anything
  end
end

local function out_of_instructions() error("out of instructions", 0) end

-- Runs the function where it can reach nothing real. Gives all that it did, and the globals that it read.
local function observe(fn, env_index)
  local reads, string_metatable = {}, getmetatable("")
  local env = setmetatable({}, { __index = function(_, key)
    if type(key) == "string" then reads[key] = true end
    note("global", key)
    return anything
  end })
  for i = 1, debug.getinfo(fn, "u").nups do
    debug.setupvalue(fn, i, i == env_index and env or i % 7 > 0 and anything or i)
  end
  events = {}
  local thread = coroutine.create(fn)
  debug.sethook(thread, out_of_instructions, "", INSTRUCTIONS)
  debug.setmetatable("", getmetatable(anything))
  local results = table.pack(coroutine.resume(thread, anything, 2, anything))
  debug.setmetatable("", string_metatable)
  note(tostring(results[1]), table.unpack(results, 2, math.min(results.n, 5)))
  return table.concat(events, " "), reads
end

local function env_index_of(fn)
  for i = 1, debug.getinfo(fn, "u").nups do
    if debug.getupvalue(fn, i) == "_ENV" then return i end
  end
end

local function check_dump(dump, env_index, source, reads)
  local chunk, found = study(dump)
  local factory = assert(load(chunk, "=?", "b"))
  local original, first, second = assert(load(dump, "=?", "b")), factory(), factory()
  assert(#string.dump(first) == #string.dump(original), "the factory's closure has other code")
  local cells = {}
  for i = 1, debug.getinfo(original, "u").nups do
    for _, closure in ipairs { first, second } do
      assert(not cells[debug.upvalueid(closure, i)], "new closures share an upvalue")
      cells[debug.upvalueid(closure, i)] = true
    end
  end
  local behaviour, observed = observe(original, env_index)
  assert(behaviour == observe(first, env_index), "the factory's closure acts differently")
  -- Only through _ENV can source compute a global's name, which no scan could find.
  for _, names in ipairs { reads, source:find("_ENV", 1, true) and {} or observed } do
    for name in pairs(names) do
      if name ~= "_G" and not found[env_index .. " " .. name] then
        error(("the global %q was not found in: %s"):format(name, source:sub(-4000)))
      end
    end
  end
end

return function(input)
  local source, reads = input, {}
  if input:sub(1, 2) ~= "--" then source, reads = write_source(new_choices(input)) end
  local fn, problem = load(source, "=fuzzed", "t", {})
  if source ~= input then
    if not fn and not problem:find("limit") and not problem:find("overflow") and not problem:find("too many") then
      error(problem .. " in: " .. source)
    end
    fn = fn and fn()
  end
  if not fn then return end
  for _, strip in ipairs { false, true } do check_dump(string.dump(fn, strip), env_index_of(fn), source, reads) end
end
