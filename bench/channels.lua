-- Integers from one thread to another, each sent as soon as it is made.
local luapool = require "luapool"
local sides = dofile "bench/sides.lua"

local COUNT = 100000
local SUM = COUNT * (COUNT + 1) // 2
local channels = {}

---@type bench.Side
function channels.luapool(workers)
  local pool = sides.pool(math.max(workers, 2))
  return function()
    local channel = luapool.channel()
    pool:execute(function()
      for i = 1, COUNT do
        channel:send(i)
      end
    end)
    local receiver = pool:submit(function()
      local sum = 0
      for _ = 1, COUNT do
        local _, number = channel:receive()
        sum = sum + number
      end
      return sum
    end)
    assert(receiver:get() == SUM)
    return COUNT
  end
end

---A pipe; the receiver takes as many messages at once as have arrived.
---@type bench.Side
function channels.luv()
  local uv = require "luv"
  return function()
    local pipe, sum, left = assert(uv.pipe()), 0, COUNT
    local sender = uv.new_thread(function(fd, count)
      local write = require("luv").fs_write
      for i = 1, count do
        write(math.tointeger(fd), string.pack("j", i))
      end
    end, pipe.write, COUNT)
    while left > 0 do
      local bytes = uv.fs_read(pipe.read, 65536)
      for position = 1, #bytes, 8 do
        sum, left = sum + string.unpack("j", bytes, position), left - 1
      end
    end
    sender:join()
    assert(uv.fs_close(pipe.read) and uv.fs_close(pipe.write) and sum == SUM)
    return COUNT
  end
end

---The socket that cqueues gives each thread.
---@type bench.Side
function channels.cqueues()
  local thread = require "cqueues.thread"
  return function()
    local sum = 0
    local sender, socket = thread.start(function(peer, count)
      for i = 1, tonumber(count) do
        peer:write(i .. "\n")
      end
    end, COUNT)
    for _ = 1, COUNT do
      sum = sum + tonumber(socket:read("*l"))
    end
    assert(sender:join() and sum == SUM)
    socket:close()
    return COUNT
  end
end

return channels
