local luapool = require "luapool"
local support = require "spec.support"
local jobs = require "spec.support.jobs"

local counter, identity, range = jobs.counter, jobs.identity, jobs.range

-- Runs an imap to its end. Gives the indices in the order they came, the results by index, and the error if any.
local function drain(pool, fn, source, options)
  local indices, results = {}, {}
  local _, err = pcall(function()
    for index, result in pool:imap(fn, source, options) do
      indices[#indices + 1], results[index] = index, result
    end
  end)
  return indices, results, err
end

describe("imap", function()
  it("gives every index and result in order, from a list, a share or an iterator", function()
    local pool <close> = luapool.fixed(3)
    for _, source in ipairs { range(3000), luapool.share(range(3000)), (counter(3000)) } do
      assert.same({ range(3000), range(3000, function(i) return 2 * i end) },
        { drain(pool, function(item, index) return item + index end, source) })
    end
  end)

  it("ends at once on an empty source", function()
    local pool <close> = luapool.single()
    assert.same({ {}, {} }, { drain(pool, identity, {}) })
    assert.same({ {}, {} }, { drain(pool, identity, (counter(0))) })
  end)

  it("goes on past nil results and false items", function()
    local pool <close> = luapool.fixed(2)
    local items, index = { false, "skip", false, "skip" }, counter(4)
    assert.same({ range(4), { false, nil, false } }, { drain(pool, function(item)
      if item ~= "skip" then return item end
    end, function() return items[index()] end) })
  end)

  it("reads io.lines, which must not be called again after its end", function()
    local folder <close> = support.folder()
    local path = folder:write("lines", table.concat(range(2000), "\n") .. "\n\nlast")
    local pool <close> = luapool.fixed(2)
    local lines = {}
    for number, line in pool:imap(string.upper, io.lines(path)) do
      lines[number] = line
    end
    assert.equal(support.read(path):upper(), table.concat(lines, "\n"))
  end)

  it("agrees with a plain loop for any length, chunk, order and place of failure", function()
    math.randomseed(11)
    for _ = 1, 40 do
      local pool <close> = luapool.fixed(math.random(4))
      local count, bad = math.random(500), math.random(700)
      local options = { chunk = math.random(2) == 1 and math.random(40) or nil }
      local function fn(x) return x < bad and x or error("too large") end
      local indices, results, err = drain(pool, fn, math.random(2) == 1 and range(count) or counter(count), options)
      assert.same(range(math.min(count, bad - 1)), indices)
      assert.same(indices, results)
      assert.equal(bad <= count and bad or nil, err and err.index)

      options.ordered = false
      indices, results = drain(pool, identity, counter(count), options)
      table.sort(indices)
      assert.same({ range(count), range(count) }, { indices, results })
    end
  end)

  it("with ordered = false, does not wait for a slow item", function()
    local pool <close> = luapool.fixed(2)
    local gate, indices = luapool.channel(), {}
    for index, result in pool:imap(function(x)
      if x == 1 then gate:receive() end
      return -x
    end, range(100), { ordered = false, chunk = 1 }) do
      assert.equal(-index, result)
      indices[#indices + 1] = index
      if #indices == 99 then gate:close() end
    end
    assert.equal(1, indices[100])
  end)

  it("tells progress the total of a list, and nil for an iterator", function()
    local pool <close> = luapool.fixed(2)
    local last
    local options = { progress = function(...) last = { ... } end }
    drain(pool, identity, range(50), options)
    assert.same({ 50, 50 }, last)
    drain(pool, identity, counter(60), options)
    assert.same({ 60 }, last)
  end)

  it("runs inside a task of the same pool, in either order", function()
    local pool <close> = luapool.single { queue = 1 }
    for _, ordered in ipairs { true, false } do
      assert.equal(5050, pool:submit(function()
        local sum = 0
        for _, x in pool:imap(identity, counter(100), { ordered = ordered }) do
          sum = sum + x
        end
        return sum
      end):get(support.PATIENCE))
    end
  end)

  it("can be the source of another", function()
    local pool <close> = luapool.fixed(2)
    local step, _, _, _ <close> = pool:imap(math.sqrt, range(500, function(i) return i * i end))
    assert.same({ range(500), range(500) }, { drain(pool, math.tointeger, function() return (select(2, step())) end) })
  end)

  describe("reading ahead", function()
    it("starts with the loop", function()
      local pool <close> = luapool.single()
      local source, given = counter()
      local step, _, _, _ <close> = pool:imap(identity, source)
      assert.equal(0, given())
      assert.same({ 1, 1 }, { step() })
    end)

    it("stops at four chunks a worker while the first item is slow", function()
      local pool <close> = luapool.fixed(2)
      local source, given = counter()
      local gate = luapool.channel()
      local step, _, _, _ <close> = pool:imap(function(x)
        if x == 1 then gate:receive() end
      end, source, {
        chunk = 5,
        progress = function(done)
          if done == 35 then gate:close() end
        end,
      })
      assert.equal(1, (step()))
      assert.equal(40, given())
    end)

    it("stays bounded, and the memory constant, over an endless source", function()
      local pool <close> = luapool.fixed(2)
      local number, given = counter()
      local function line() return ("x"):rep(200) .. number() end
      local ahead, kilobytes = 0, {}
      for index in pool:imap(identity, line) do
        ahead = math.max(ahead, given() - index)
        if index == 1 or index == 100000 then
          collectgarbage()
          kilobytes[#kilobytes + 1] = collectgarbage("count")
        end
        if index == 100000 then break end
      end
      assert.is_true(ahead <= 9 * 1024)
      assert.is_true(kilobytes[2] - kilobytes[1] < 8000) -- the lines alone take 25,000
    end)
  end)

  describe("cancels the rest when the loop is left", function()
    local ways = {
      ["by break"] = function(...)
        for _ in ... do break end -- luacheck: ignore 512
      end,
      ["by an error"] = function(...)
        assert.is_false(pcall(function(...)
          for _ in ... do error("leaving") end
        end, ...))
      end,
      ["by closing its coroutine"] = function(...)
        local loop = coroutine.create(function(...)
          for _ in ... do coroutine.yield() end
        end)
        assert.is_true(coroutine.resume(loop, ...))
        assert.is_true(coroutine.close(loop))
      end,
    }
    for name, leave in pairs(ways) do
      it(name, function()
        local pool <close> = luapool.fixed(2)
        leave(pool:imap(function(x) repeat until x == 1 end, (counter())))
        jobs.await_idle(pool)
        local stats = pool:stats()
        assert.same({ 1, stats.submitted - 1 }, { stats.done, stats.cancelled })
      end)
    end
  end)

  describe("at a failure", function()
    it("first gives the earlier results, even those that finish later", function()
      local pool <close> = luapool.fixed(2)
      local eventually = support.eventually
      local indices, _, err = drain(pool, function(x)
        if x == 1 then eventually(function() return pool:stats().failed > 0 end) end
        if x == 5 then error("five") end
      end, counter(), { chunk = 3 })
      assert.same(range(4), indices)
      assert.same({ "failed", 5 }, { err.kind, err.index })
    end)

    it("first gives the earlier results of a chunk that expired", function()
      local pool <close> = luapool.fixed(2)
      local indices, _, err = drain(pool, function(x) repeat until x ~= 8 end, range(10),
        { chunk = 5, time_limit = 0.5 })
      assert.same({ "expired", 8 }, { err.kind, err.index })
      assert.same(range(7), indices)
    end)

    it("with ordered = false, raises without waiting for earlier items", function()
      local pool <close> = luapool.fixed(2)
      local indices, _, err = drain(pool, function(x)
        repeat until x == 2
        error("two")
      end, range(10), { ordered = false })
      assert.same({ {}, 2 }, { indices, err.index })
      jobs.await_idle(pool)
    end)

    it("of the source, first gives the results of what it had read", function()
      local pool <close> = luapool.fixed(2)
      local number, problem = counter(999), {}
      local indices, _, err = drain(pool, identity, function() return number() or error(problem) end)
      assert.equal(problem, err)
      assert.equal(999, #indices)
    end)
  end)
end)
