local luapool = require "luapool"
local support = require "spec.support"
local same = require "spec.support.same"
local raises, share = support.raises, luapool.share

-- A plain copy, made by reading the share as a table is read.
local function thaw(value)
  if type(value) ~= "userdata" or not getmetatable(value) then return value end
  local copy = {}
  for key, item in pairs(value) do
    if copy[key] ~= nil then error("pairs gave a key twice") end
    if not rawequal(item, value[key]) and item == item then error("pairs and indexing disagree") end
    copy[key] = thaw(item)
  end
  return copy
end

describe("a share", function()
  local pool
  local function run(...) return pool:submit(...):get(support.PATIENCE) end
  before_each(function() pool = luapool.single() end)
  after_each(function() pool:close() end)

  it("reads as the table did, here and in a task", function()
    local data = {
      10, 2.0, "three", false, { {} }, [0] = -0.0, [-1] = 0 / 0, [1.5] = math.mininteger, [true] = "y", [false] = "n",
      [math.huge] = 1, [""] = "", ["a\0b"] = "c\0d", ["1"] = ("long"):rep(100000), null = require("cjson").null,
    }
    for i = 1, 500 do data["field" .. i] = { id = i } end
    same(data, thaw(share(data)))
    same(data, run(thaw, share(data)))
  end)

  it("gives nil for what it lacks, and takes 2.0 for 2", function()
    local list = share { "a", "b", [0] = "zero", [1 << 53] = "far" }
    for _, key in ipairs { 3, -1, 1.5, "1", true, {}, print, list, 0 / 0, 2.0 ^ 63 } do assert.is_nil(list[key]) end
    assert.is_nil(list[nil])
    assert.is_nil(share({}).anything)
    same({ "b", "zero", "far" }, { list[2.0], list[-0.0], list[2.0 ^ 53] })
  end)

  it("has the table's length, and works with ipairs and the table library", function()
    local sparse = {}
    for i = 0, 20 do sparse[1 << i] = i end
    for _, list in ipairs { {}, { 1, 2, 3 }, { 1, nil, 3 }, { x = 1 }, sparse } do
      assert.equal(#list, #share(list))
      same(list, thaw(share(list)))
    end
    local list, walked = share { "a", "b", "c" }, {}
    for i, item in ipairs(list) do walked[i] = item end
    same({ { "a", "b", "c" }, { "a", "b", "c" }, "a,b,c" }, { walked, { table.unpack(list) }, table.concat(list, ",") })
  end)

  it("is read-only at every depth, in every state", function()
    local config = share { list = { 2, 1 } }
    raises(function() config.new = 1 end, "read-only")
    raises(function() table.sort(config.list) end, "read-only")
    raises(function() run(function() config.list[1] = 0 end) end, "read-only")
    same({ list = { 2, 1 } }, thaw(config))
  end)

  it("does not follow later changes to its source", function()
    local source = { inner = { 1 } }
    local frozen = share(source)
    source.inner[1], source.added = 2, true
    same({ inner = { 1 } }, thaw(frozen))
  end)

  it("keeps repeated tables and cycles, and each of its tables has one handle", function()
    local leaf = {}
    local source = { a = leaf, b = leaf, c = {} }
    source.self, leaf.up = source, source
    local root = share(source)
    local function check() return root.a == root.b and root.a ~= root.c and root.self == root and root.a.up == root end
    assert.is_true(check() and run(check))
    same({ root.a, true }, { run(function(inner) return root.b, inner == root.a end, root.a) })
  end)

  it("of a share is that share, and a share inside it is not copied", function()
    local inner = share { list = { 1 } }
    local outer = share { inner, inner.list }
    same({ inner, inner, inner.list }, { share(inner), outer[1], outer[2] })
  end)

  it("stays readable through a part, or through a share that holds it", function()
    local part, outer = share({ part = { "kept" } }).part, share { share { "held" } }
    collectgarbage()
    same({ "kept", "held" }, run(function() return { part[1], outer[1][1] } end))
  end)

  it("outlives the pool in which it was made", function()
    local made = run(share, { "from a worker" })
    pool:close()
    assert.equal("from a worker", made[1])
  end)

  it("may be deep, and so may a chain of shares", function()
    local list, chain = {}, share {}
    for _ = 1, 100000 do list = { list } end
    for _ = 1, 20000 do chain = share { chain } end
    local function depth(node)
      local n = 0
      while node[1] do n, node = n + 1, node[1] end
      return n
    end
    same({ 100000, 20000 }, { run(depth, share(list)), depth(chain) })
  end)

  it("is read by many tasks at once", function()
    local many <close>, squares, keys = luapool.fixed(4), {}, {}
    for i = 1, 2000 do squares["n" .. i], keys[i] = { i * i }, "n" .. i end
    local shared = share(squares)
    local got = many:map(function(key) return shared[key][1] end, keys)
    for i = 1, 2000 do assert(got[i] == i * i) end
  end)

  it("takes no room in the queue or in the worker's heap", function()
    local rows = {}
    for i = 1, 50000 do rows[i] = { id = i, name = "row " .. i } end
    local shared = share(rows)
    local tight <close> = luapool.single { queue = 10, queue_bytes = 4096, on_full = "abort", memory_limit = 1 << 20 }
    local gate, futures = support.occupy(tight), {}
    for i = 1, 5 do futures[i] = tight:submit(function() return shared[#shared].name end) end
    gate:close()
    for _, future in ipairs(futures) do assert.equal("row 50000", future:get(support.PATIENCE)) end
  end)

  it("takes decoded JSON, whose metatables are only labels", function()
    same({ a = { 1 }, b = {} }, thaw(share((require("dkjson").decode '{"a":[1],"b":{}}'))))
  end)

  it("refuses what is not plain data, with the path to it", function()
    raises(function() share "text" end, "table expected")
    raises(function() share { a = { print } } end, "the table -> .a[1] is a function", "only plain tables")
    raises(function() share { out = io.stdout } end, ".out is a userdata")
    raises(function() share { inbox = luapool.channel() } end, ".inbox is a userdata")
    raises(function() share { set = { [{}] = true } } end, ".set -> a key is a table")
    raises(function() share { list = require "pl.List" {} } end, ".list is a table with a metatable")
  end)
end)

describe("a share's memory", function()
  it("is freed with its last handle, wherever that is", function()
    local folder <close> = support.folder()
    local script = folder:write("memory.lua", [[
      local luapool = require "luapool"
      local SIZE = 40 << 20 -- so large that malloc maps it, and unmaps it when it is freed
      local function resident()
        collectgarbage()
        local statm <close> = assert(io.open "/proc/self/statm")
        return select(2, statm:read("n", "n")) * 4096
      end
      local pool <close>, channel = luapool.single(), luapool.channel()
      local function first(part) return part[1] end
      local text = ("x"):rep(SIZE)
      pool:submit(first, {}):get()
      local before = resident()
      local function is_freed() return resident() - before < SIZE / 2 end
      local eventually = require("spec.support").eventually -- a worker drops its handles once it is idle

      channel:send(luapool.share({ text, part = { 1 } }).part)
      assert(not is_freed(), "freed while a channel held a part")
      pool:submit(function() return first(select(2, channel:receive())) end):get()
      eventually(is_freed, "the worker's handle to go")

      local shared = luapool.share { text }
      pool:submit(function() return #shared end):get()
      assert(not is_freed(), "freed while the script held it")
      shared = nil
      eventually(is_freed, "the script's handle to go")
    ]])
    local command = ("ASAN_OPTIONS=quarantine_size_mb=0 %s %s"):format(support.lua, support.quote(script))
    assert.same({ status = 0, stdout = "", stderr = "" }, support.shell(command))
  end)
end)
