-- Real libraries, through the pool and one call after another.
local luapool = require "luapool"
local same = require "spec.support.same"
local json = require "dkjson"
local List, Set, OrderedMap = require "pl.List", require "pl.Set", require "pl.OrderedMap"
local pretty, stringx, tablex = require "pl.pretty", require "pl.stringx", require "pl.tablex"
local template, xml, lexer = require "pl.template", require "pl.xml", require "pl.lexer"

local function order(id)
  local items = {}
  for i = 1, id % 5 do items[i] = { sku = ("é-%d\n%d"):format(id, i), price = id / 4 + i, count = i } end
  return { id = id, customer = "customer " .. id % 7, items = items, paid = id % 2 == 0, note = json.null }
end

local KEY_ORDER = { "id", "customer", "items", "paid", "note", "sku", "price", "count" }

local function encode(value) return json.encode(value, { keyorder = KEY_ORDER }) end

-- Gives `work` for sixty inputs as plain calls, as separate tasks and as a map, and compares the three.
local function agrees(input_for, work)
  local pool <close> = luapool.fixed(3)
  local inputs, futures = {}, {}
  for id = 1, 60 do
    inputs[id] = input_for(id)
    futures[id] = pool:submit(work, inputs[id])
  end
  local mapped = pool:map(work, inputs)
  for id, input in ipairs(inputs) do
    local expected = work(input)
    same(expected, futures[id]:get())
    same(expected, mapped[id])
  end
end

describe("the pool gives the sequential answer for", function()
  it("dkjson's encoder", function() agrees(order, encode) end)

  it("dkjson's decoder, on good and truncated text", function()
    agrees(function(id) return encode(order(id)):sub(1, id % 6 == 0 and id or -1) end, function(text)
      return table.pack(json.decode(text, 1, json.null))
    end)
  end)

  it("Penlight's containers", function()
    agrees(function(id) return List(order(id).items) end, function(items)
      local totals = items:map(function(item) return item.price * item.count end)
      local by_sku = OrderedMap()
      for item in items:iter() do by_sku:set(item.sku, tablex.deepcopy(item)) end
      return { totals:sorted ">", Set(items:map(function(item) return item.count end)) * Set { 2, 3 }, by_sku }
    end)
  end)

  it("Penlight's templates and strings", function()
    local page = "# for _, item in ipairs(items) do\n$(title(customer)): $(item.count) at $(item.price)\n# end\n"
    agrees(order, function(fields)
      return stringx.splitlines(assert(template.substitute(page, {
        _parent = fields, ipairs = ipairs, title = stringx.title,
      })))
    end)
  end)

  it("Penlight's printer, reader and lexer", function()
    agrees(function(id) return pretty.write(order(id).items) end, function(text)
      local tokens = List()
      for kind in lexer.lua(text) do tokens:append(kind) end
      return { pretty.read(text), tokens }
    end)
  end)

  it("Penlight's XML documents", function()
    agrees(function(id) return xml.parse(("<order><id>%d</id></order>"):format(id), false, true) end, function(doc)
      return xml.elem("receipt", { xml.clone(doc:child_with_name "id"), doc:get_text() })
    end)
  end)
end)
