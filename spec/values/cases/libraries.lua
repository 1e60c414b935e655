local case = ...
local same = require "spec.support.same"

case("a task that captures cjson and a helper", function(run)
  local cjson = require "cjson"
  local function shout(name) return name:upper() end
  same("ANA", run(function(line) return shout(cjson.decode(line).user) end, '{"user":"ana"}'))
end)

case("a task that captures only cjson.decode, or is cjson.decode", function(run)
  local decode = require("cjson").decode
  same({ "a" }, run(function(text) return decode(text) end, '["a"]'))
  same({ "b" }, run(decode, '["b"]'))
end)

case("cjson and cjson.safe are not mixed up", function(run)
  local cjson, safe = require "cjson", require "cjson.safe"
  same({ false, true }, run(function() return { pcall(cjson.decode, "{"), (pcall(safe.decode, "{")) } end))
end)

case("cjson.null in both directions", function(run)
  local cjson = require "cjson"
  assert(run(cjson.decode, '{"a":null}').a == cjson.null)
  same("[null]", run(cjson.encode, { cjson.null }))
end)

case("dkjson.null in both directions, and its marks on empty tables", function(run)
  local json = require "dkjson"
  local decoded = run(json.decode, "[null,{},[]]", 1, json.null)
  assert(rawequal(decoded[1], json.null))
  same("[null,{},[]]", json.encode(decoded))
  same("[null,{},[]]", run(json.encode, decoded))
end)

case("a task that captures lfs", function(run)
  local lfs = require "lfs"
  same("directory", run(function(path) return lfs.attributes(path, "mode") end, "spec"))
end)

case("LPeg, with the pattern built in the task", function(run)
  local lpeg, re = require "lpeg", require "re"
  local C, R = lpeg.C, lpeg.R
  same({ "42", "ab" }, run(function() return { C(R "09" ^ 1):match "42!", re.match("ab1", "{[a-z]+}") } end))
end)

case("luasocket, a module that is half C and half Lua", function(run)
  local socket, url, mime = require "socket", require "socket.url", require "mime"
  same({ "number", "/a", "YQ==" }, run(function()
    return { type(socket.gettime()), url.parse("file:///a").path, (mime.b64 "a") }
  end))
  assert(run(function() return socket.gettime end) == socket.gettime)
end)

case("the standard library comes back as itself", function(run)
  local named = { _G, string, string.format, math.floor, table, io.stdout, io.stderr, io.write, os.exit, print, pairs,
    next, require, setmetatable, xpcall, coroutine.wrap, coroutine.resume, package, package.loaded, utf8.char,
    math.random, debug.traceback, collectgarbage, getmetatable(io.stdout) }
  local back = run(function(...) return { ... } end, table.unpack(named))
  for i, value in ipairs(named) do assert(rawequal(value, back[i]), "value " .. i .. " came back as a copy") end
end)

case("a captured standard value is the task's own", function(run)
  local format, stdout, G = string.format, io.stdout, _G
  assert(run(function() return format == string.format and stdout == io.stdout and G == _G end))
  same("007", run(string.format, "%03d", 7))
end)

case("methods of files and strings, taken as values", function(run)
  local write, strings = io.stdout.write, getmetatable("")
  assert(run(function() return write == io.stdout.write and strings == getmetatable("") end))
end)

case("the iterators that pairs, ipairs and utf8.codes give", function(run)
  local function count(...)
    local n = 0
    for _ in ... do n = n + 1 end
    return n
  end
  same({ 1, 2, 3 }, { run(count, pairs { a = 1 }), run(count, ipairs { 1, 2 }), run(count, utf8.codes "aéb") })
end)

case("luapool itself, and its functions", function(run)
  local luapool = require "luapool"
  local now, wait_all = luapool.now, luapool.wait_all
  assert(run(function() return luapool == require "luapool" and now == luapool.now and wait_all {} end))
end)

case("a Penlight List is still a List", function(run)
  local List = require "pl.List"
  local back, was_list = run(function(list) return list:map("*", 2), List:class_of(list) end, List { 1, 2 })
  assert(was_list and getmetatable(back) == List and back == List { 2, 4 })
end)

case("Penlight's other containers are still of their classes", function(run)
  for _, name in ipairs { "pl.Set", "pl.Map", "pl.OrderedMap", "pl.MultiMap", "pl.Date" } do
    local Class = require(name)
    local back, was_of_class = run(function(object) return object, getmetatable(object) == require(name) end, Class())
    assert(was_of_class and getmetatable(back) == Class, name)
  end
end)

case("an object of a module that only the task has loaded", function(run)
  local list = run(function() return require "pl.List" { 1, 2 } end)
  assert(getmetatable(list) == require "pl.List")
end)

case("a Penlight class defined in the script", function(run)
  local class, List = require "pl.class", require "pl.List"
  local Animal = class()
  function Animal:_init(name) self.name = name end
  function Animal:speak() return self.name .. " says " .. self.sound end
  local Cat = class(Animal)
  function Cat:_init(name)
    self:super(name)
    self.sound = "meow"
  end
  local Stack = class(List)
  local kitten, checks = run(function(cat, stack)
    return Cat(cat.name .. " II"), { cat:is_a(Animal), cat:is_a(Cat), stack:is_a(List), stack:is_a(Cat) }
  end, Cat "Tom", Stack())
  same({ "Tom II says meow", { true, true, true, false } }, { kitten:speak(), checks })
end)

case("closures that Penlight makes", function(run)
  local utils, func, seq = require "pl.utils", require "pl.func", require "pl.seq"
  local add_two, square = utils.bind1(function(a, b) return a + b end, 2), utils.string_lambda "|x| x * x"
  local greet, range = func.bind(string.format, "hello %s", func._1), seq.range(4, 6)
  same({ 5, 9, "hello you", 4 }, run(function() return { add_two(3), square(3), greet "you", range() } end))
end)
