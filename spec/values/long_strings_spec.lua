-- A long string is lent to a task rather than copied at submit. Only the cost may show.
local luapool = require "luapool"
local support = require "spec.support"
local pools = require "spec.support.pools"

local PATIENCE, SIZE = support.PATIENCE, 1 << 20

local function long(letter) return letter:rep(SIZE) end

-- The letter that a long string consists of.
local function letter_of(text) return text == long(text:sub(1, 1)) and text:sub(1, 1) end

-- Collects, and writes over what that freed.
local function churn()
  for _ = 1, 3 do
    collectgarbage()
    long("?")
  end
end

describe("a long string that its submitter has dropped", function()
  local function queue_three()
    local pool <close> = luapool.single()
    local gate, slot = support.occupy(pool), luapool.task_local { inherit = true }
    local futures = (function()
      local captured = long("b")
      slot:set(long("d"))
      return {
        pool:submit(letter_of, long("a")),
        pool:submit(function(t) return letter_of(captured) .. letter_of(t[1]) end, { long("c") }),
        pool:submit(function() return letter_of(slot:get()) end),
      }
    end)()
    slot:remove()
    churn()
    gate:close()
    return futures[1]:get() .. futures[2]:get() .. futures[3]:get()
  end

  it("reaches a queued task as an argument, a capture, a field or a task-local", function()
    assert.equal("abcd", queue_three())
  end)

  it("does so when the submitter is a task", function()
    local outer <close> = luapool.single()
    assert.equal("abcd", outer:submit(queue_three):get(PATIENCE))
  end)

  it("reaches every run of a periodic task whose future is gone", function()
    local pool <close>, seen = luapool.single(), luapool.channel(0)
    pool:execute({ between = 0.001 }, function(text) seen:send(letter_of(text)) end, long("p"))
    local letters = {}
    for i = 1, 4 do
      churn()
      letters[i] = select(2, seen:receive(PATIENCE))
    end
    seen:close()
    assert.same({ "p", "p", "p", "p" }, letters)
  end)

  it("reaches imap's function", function()
    local pool <close>, letters, found = luapool.fixed(2), ("abcdef"):gmatch("."), {}
    local function source()
      churn()
      local letter = letters()
      return letter and long(letter)
    end
    for i, letter in pool:imap(letter_of, source) do found[i] = letter end
    assert.equal("abcdef", table.concat(found))
  end)

  it("comes back from shutdown_now", function()
    local pool <close> = luapool.single()
    support.occupy(pool)
    pool:submit(letter_of, long("q"))
    pool:submit({ delay = 3600 }, letter_of, long("r"))
    churn()
    local left = pool:shutdown_now()
    churn()
    assert.same({ "q", "r" }, { letter_of(left[1].args[1]), letter_of(left[2].args[1]) })
  end)

  it("reaches the tasks that run after the script's end", function()
    assert.same({ "", "abc" }, { pools.script [[
      local pool = luapool.single()
      pool:execute(function() support.eventually(function() return pool:state() == "shutdown" end) end)
      for letter in ("abc"):gmatch(".") do
        pool:execute(function(text) io.write(text == letter:rep(1 << 20) and letter) end, letter:rep(1 << 20))
      end
      collectgarbage()
    ]] })
  end)
end)

describe("a long string", function()
  it("counts in full against queue_bytes", function()
    local pool <close> = luapool.single { queue_bytes = 5 * SIZE // 2, on_full = "discard" }
    local gate = support.occupy(pool)
    local statuses = pools.statuses(pools.submit_many(pool, 3, pools.noop, long("x")))
    gate:close()
    assert.same({ "queued", "queued", "rejected" }, statuses)
  end)

  for name, use in pairs {
    ["has run"] = "kept[i] = pool:submit(string.len, text) kept[i]:wait()",
    ["has run without a future"] = "pool:execute(string.len, text)",
    ["has failed"] = "kept[i] = pool:submit(function() error('no') end, text) kept[i]:try()",
    ["was cancelled"] = "kept[i] = pool:submit({ delay = 3600 }, string.len, text) kept[i]:cancel()",
    ["could not be sent"] = "assert(not pcall(pool.submit, pool, string.len, text, coroutine.create(print)))",
    ["was a map"] = "pool:map(string.len, { text })",
  } do
    it("is freed once its task " .. name, function()
      assert.equal("", (pools.script([[
        local pool, kept = luapool.single { queue = 4 }, {}
        for _, mode in ipairs { "incremental", "generational" } do
          collectgarbage(mode)
          for i = 1, 100 do
            local text = ("x"):rep(1 << 20) ]] .. use .. [[

            assert(collectgarbage("count") < 60 * 1024, "the strings pile up")
          end
          support.eventually(function() return collectgarbage() and collectgarbage("count") < 1024 end)
        end
      ]])))
    end)
  end
end)
