local luapool = require "luapool"
local support = require "spec.support"
local same = require "spec.support.same"
local raises, PATIENCE = support.raises, support.PATIENCE

-- Starts `count` tasks that block in `channel[method]`, and gives their futures.
local function block(pool, count, channel, method, ...)
  local started, futures = luapool.channel(), {}
  for i = 1, count do
    futures[i] = pool:submit(function(...)
      started:send(true)
      return channel[method](channel, ...)
    end, ...)
    assert(started:receive(PATIENCE))
  end
  assert.is_nil(luapool.wait_any(futures, 0.02))
  return futures
end

local function take_all(channel)
  local items = {}
  while true do
    local ok, item = channel:receive()
    if not ok then return items end
    items[#items + 1] = item
  end
end

describe("a channel", function()
  it("gives its values in order, and counts them", function()
    local channel, sent, got = luapool.channel(), {}, {}
    for round = 1, 50 do -- the backlog grows while its start moves
      for _ = 1, 3 do
        sent[#sent + 1] = #sent + 1
        assert.is_true(channel:send(#sent))
      end
      got[round] = select(2, channel:receive())
      assert.equal(2 * round, #channel)
    end
    channel:close()
    same(sent, table.move(take_all(channel), 1, 100, 51, got))
  end)

  it("carries nil, false, closures, cycles and strings of any length", function()
    local channel, cyclic, n = luapool.channel(), {}, 1
    cyclic.self = cyclic
    local values = table.pack(nil, false, -0.0, cyclic, function() return n end, string.format, ("x"):rep(1 << 20))
    for size = 0, 130 do values[values.n + 1], values.n = ("x"):rep(size), values.n + 1 end
    for i = 1, values.n do channel:send(values[i]) end
    for i = 1, values.n do same(table.pack(true, values[i]), table.pack(channel:receive())) end
  end)

  it("copies a value when it is sent", function()
    local channel, row = luapool.channel(), { 1 }
    channel:send(row)
    row[1] = 2
    same({ true, { 1 } }, { channel:receive() })
  end)

  it("gives a module's object, and a closure's globals, to a task that has neither", function()
    local pool <close>, channel = luapool.single(), luapool.channel()
    _G.FACTOR = 3
    channel:send { require "pl.List" { 1, 2 }, load "return FACTOR" }
    same({ "1-2", 3 }, pool:submit(function()
      local _, pair = channel:receive()
      return { pair[1]:join "-", pair[2]() }
    end):get())
  end)

  it("holds 1024 values by default, its capacity if given, and any number with math.huge", function()
    local function room(channel)
      while #channel < 5000 and channel:send(true, 0) do end -- luacheck: ignore 542
      return #channel
    end
    same({ 1024, 3, 0, 5000 }, {
      room(luapool.channel()), room(luapool.channel(3)), room(luapool.channel(0)), room(luapool.channel(math.huge)),
    })
  end)

  it("blocks a sender while it is full, and keeps the order", function()
    local pool <close>, channel = luapool.single(), luapool.channel(1)
    channel:send "first"
    local sender = block(pool, 1, channel, "send", "second")[1]
    same({ true, "first" }, { channel:receive() })
    assert.is_true(sender:get(PATIENCE))
    same({ true, "second" }, { channel:receive(0) })
  end)

  it("raises for a value that it cannot rebuild, and goes on to the next", function()
    local pool <close>, channel = luapool.single(), luapool.channel()
    pool:submit(function()
      _G.SCRATCH = io.tmpfile()
      channel:send(load "return SCRATCH")
      channel:send "next"
    end):get()
    raises(function() channel:receive() end, "global 'SCRATCH' is a userdata")
    same({ true, "next" }, { channel:receive() })
  end)

  it("of capacity 0 holds a sender until a receiver comes, and the reverse", function()
    local pool <close>, channel = luapool.single(), luapool.channel(0)
    local sender = block(pool, 1, channel, "send", "there")[1]
    assert.equal(0, #channel)
    same({ true, "there" }, { channel:receive(PATIENCE) })
    assert.is_true(sender:get(PATIENCE))
    local receiver = block(pool, 1, channel, "receive")[1]
    assert.is_true(channel:send("back", PATIENCE))
    same({ true, "back" }, { receiver:get(PATIENCE) })
  end)

  it("refuses misuse, and changes nothing", function()
    local channel = luapool.channel()
    for _, capacity in ipairs { -1, 1.5, "2", 0 / 0 } do raises(function() luapool.channel(capacity) end, "#1") end
    raises(function() channel:send() end, "value expected")
    raises(function() channel:send(1, 0 / 0) end, "NaN")
    raises(function() channel:receive "soon" end, "number expected")
    raises(function() channel.send(1) end, "luapool.channel expected")
    raises(function() channel:send { channel, job = coroutine.create(print) } end, "the value -> .job is a coroutine")
    assert.equal(0, #channel)
  end)
end)

describe("closing a channel", function()
  it("refuses new values, and lets the old ones be received", function()
    local channel = luapool.channel()
    channel:send "old"
    channel:close()
    channel:close()
    same({ false, "closed" }, { channel:send "new" })
    same({ true, "old" }, { channel:receive() })
    same({ false, "closed" }, { channel:receive() })
    same({ false, "closed" }, { channel:receive(0) })
  end)

  it("happens when a <close> variable leaves its scope", function()
    local channel = luapool.channel()
    do local _ <close> = channel end
    same({ false, "closed" }, { channel:send(1) })
  end)

  for _, method in ipairs { "send", "receive" } do
    it("wakes every task that waits to " .. method, function()
      local pool <close>, channel = luapool.fixed(5), luapool.channel(0)
      local futures = block(pool, 5, channel, method, math.huge)
      channel:close()
      for _, future in ipairs(futures) do same({ false, "closed" }, { future:get(PATIENCE) }) end
      same({ false, "closed" }, { channel:receive(0) })
    end)
  end
end)

describe("a wait on a channel", function()
  it("times out no sooner than asked, and leaves no trace", function()
    local channel, start = luapool.channel(0), luapool.now()
    same({ false, "timeout" }, { channel:send("lost", 0.02) })
    same({ false, "timeout" }, { channel:receive(0.02) })
    assert.is_true(luapool.now() - start >= 0.04)
    same({ false, "timeout" }, { channel:send("lost", -1) })
    same({ false, "timeout" }, { channel:receive(0) })
  end)

  for _, method in ipairs { "send", "receive" } do
    it(("to %s ends when its task is cancelled, and leaves no trace"):format(method), function()
      local pool <close>, channel = luapool.single(), luapool.channel(0)
      local future = block(pool, 1, channel, method, math.huge)[1]
      assert.is_true(future:cancel() and future:stopped(PATIENCE))
      same({ false, "timeout" }, { channel:receive(0) })
      same({ false, "timeout" }, { channel:send(1, 0) })
    end)
  end
end)

describe("many senders and receivers", function()
  local PARTIES, EACH = 3, 300

  -- Every party tries again after a timeout, so a value lost or doubled there shows in the total.
  local function exchange(capacity, timeout)
    local pool <close>, channel = luapool.fixed(2 * PARTIES), luapool.channel(capacity)
    local senders, receivers = {}, {}
    for party = 1, PARTIES do
      senders[party] = pool:submit(function()
        for i = 1, EACH do
          repeat until channel:send({ party, i }, timeout)
        end
      end)
      receivers[party] = pool:submit(function()
        local items = {}
        repeat
          local ok, item = channel:receive(timeout)
          if ok then items[#items + 1] = item end
        until item == "closed"
        return items
      end)
    end
    for _, sender in ipairs(senders) do sender:get(PATIENCE) end
    channel:close()
    local seen, total = {}, 0
    for _, receiver in ipairs(receivers) do
      local last = {}
      for _, item in ipairs(receiver:get(PATIENCE)) do
        local party, i = item[1], item[2]
        assert(i > (last[party] or 0), "one sender's values were reordered")
        assert(not seen[party * EACH + i], "a value arrived twice")
        last[party], seen[party * EACH + i], total = i, true, total + 1
      end
    end
    assert.equal(PARTIES * EACH, total)
  end

  for _, capacity in ipairs { 0, 1, 64 } do
    it("deliver each value once, in order, at capacity " .. capacity, function() exchange(capacity) end)
    it("lose nothing to timeouts at capacity " .. capacity, function() exchange(capacity, 2e-5) end)
  end

  it("deliver exactly the values that were accepted before a close", function()
    local pool <close> = luapool.fixed(PARTIES + 1)
    for round = 1, 20 do
      local channel, senders = luapool.channel(round % 3), {}
      for party = 1, PARTIES do
        senders[party] = pool:submit(function()
          local accepted = 0
          while channel:send(true) do accepted = accepted + 1 end
          return accepted
        end)
      end
      local receiver, accepted_in_all = pool:submit(take_all, channel), 0
      assert(channel:receive(PATIENCE))
      channel:close()
      for _, sender in ipairs(senders) do accepted_in_all = accepted_in_all + sender:get(PATIENCE) end
      assert.equal(accepted_in_all - 1, #receiver:get(PATIENCE))
    end
  end)
end)

describe("a channel inside a channel", function()
  it("may be the channel itself", function()
    local channel = luapool.channel()
    channel:send(channel)
    channel:send { channel }
    collectgarbage()
    same({ true, channel }, { channel:receive() })
    same({ true, { channel } }, { channel:receive() })
  end)

  it("may be itself when the last handle goes", function()
    local folder <close> = support.folder()
    local script = folder:write("cycle.lua", [[
      local luapool = require "luapool"
      local a, b = luapool.channel(), luapool.channel()
      a:send(a); a:send(b); b:send(a)
      a, b = nil, nil
      collectgarbage()
      io.write "survived"
    ]])
    -- Such a cycle is documented as never freed, so this one process is not checked for leaks.
    local result = support.shell(("ASAN_OPTIONS=detect_leaks=0 %s %s"):format(support.lua, support.quote(script)))
    same({ status = 0, stdout = "survived", stderr = "" }, result)
  end)

  it("may start a chain of any length, which is freed to its end", function()
    local witness, head = luapool.channel(), luapool.channel()
    head:send(luapool.single { terminated = function() witness:send "freed" end }) -- a pool ends with its last handle
    for _ = 1, 100000 do
      local link = luapool.channel()
      link:send(head)
      head = link
    end
    collectgarbage()
    same({ false, "timeout" }, { witness:receive(0) })
    head = nil -- luacheck: ignore 311
    collectgarbage()
    same({ true, "freed" }, { witness:receive(PATIENCE) })
  end)
end)
