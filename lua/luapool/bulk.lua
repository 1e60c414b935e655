-- map and imap. Items go to the workers in chunks that take a few milliseconds each: long enough to hide
-- the cost of a task, short enough to keep the workers evenly loaded. A chunk that turns out slower than
-- planned hands its remaining items back, and they go out again in smaller pieces.

---@type luapool.Core
local core = ...
local checks = core.import("checks")
local bulk = {}

local CHUNK_SECONDS, CHUNK_BUDGET = 0.004, 0.016
local STOP_PATIENCE = 0.5
local LARGEST_CHUNK = { map = 16384, imap = 1024 }
local SETUP_SHARE = 8 -- a chunk lasts at least this many times the copying of its function

---A run of items: `items[position]` is number `index` of the source.
---@class luapool.Span
---@field items table
---@field position integer
---@field index integer
---@field count integer
---@field results? table
---@field error? luapool.Error

---@class luapool.Stream
---@field batch userdata
---@field inbox luapool.Inbox
---@field source table|function
---@field total? integer Known for a list.
---@field read integer How many items have been taken from the source.
---@field exhausted boolean
---@field source_failure? [any]
---@field returned luapool.Span[] Taken from the source, and still to be sent.
---@field flying table<luapool.Span, luapool.Future>
---@field flying_count integer
---@field workers integer
---@field size integer Of the next chunk.
---@field largest? integer Absent if the user chose the size.
---@field done integer
---@field progress? fun(done: integer, total: integer?)
---@field finish_bar? function
local Stream = { __metatable = false }
Stream.__index = Stream

---@param call "map"|"imap"
---@param list any
---@return integer
local function length_of(call, list)
  if type(list) ~= "table" and not core.is_share(list) then
    checks.fail("%s needs a list%s, not a %s", call, call == "imap" and " or an iterator function" or "", type(list))
  end
  if getmetatable(list) and type(list) == "table" then return #list end
  if math.type(list.n) == "integer" and list.n >= #list then return list.n end -- as table.pack gives it
  if #list == 0 and pairs(list)(list) ~= nil then
    checks.fail("%s needs a list, but the table has only other keys", call)
  end
  return #list
end

---@param call "map"|"imap"
---@param pool luapool.Pool
---@param fn any
---@param source any
---@param options any
---@return luapool.Stream
local function open(call, pool, fn, source, options)
  local lazy = call == "imap"
  if not core.is_callable(fn) then checks.fail("%s needs a function first, not a %s", call, type(fn)) end
  local total = not (lazy and core.is_callable(source)) and length_of(call, source) or nil
  if options == nil then options = {} end
  if type(options) ~= "table" then checks.fail("the options must be a table, not a %s", type(options)) end
  local made, batch = pcall(core.batch, pool, fn, options, lazy)
  if not made then checks.fail("%s", batch) end
  local stream = setmetatable({
    batch = batch,
    inbox = core.inbox(),
    source = source,
    total = total,
    read = 0,
    exhausted = total == 0,
    returned = {},
    flying = {},
    flying_count = 0,
    workers = pool:stats().max,
    size = options.chunk and (math.tointeger(options.chunk) or math.maxinteger) or 1,
    largest = not options.chunk and LARGEST_CHUNK[call] or nil,
    done = 0,
    progress = options.progress ~= true and options.progress or nil,
  }, Stream)
  if options.progress == true and core.terminal_columns() then
    stream.progress, stream.finish_bar = core.import("progress")(total)
  end
  return stream
end

function Stream:__close()
  local _ <close> = checks.canceller(self.flying)
  local _ <close> = self.inbox
  core.release_batch(self.batch)
  if self.finish_bar then self.finish_bar() end
end

---A slow iterator gets a short chunk, so that its first items do not wait for the later ones. Its error
---waits for the results of the items that came before it.
---@return table items
---@return integer count
function Stream:read_iterator()
  local items, count, source, start = {}, 0, self.source, core.now()
  local ok, err = pcall(function()
    while count < self.size do
      local item = source()
      self.exhausted = item == nil
      if item == nil then break end
      count = count + 1
      items[count] = item
      if self.largest and (count < 8 or count % 32 == 0) and core.now() - start > CHUNK_SECONDS then break end
    end
  end)
  if not ok then
    if core.cancelled() or (type(err) == "string" and string.find(err, "interrupted!$")) then error(err, 0) end
    self.exhausted, self.source_failure = true, { err }
  end
  return items, count
end

---@return luapool.Span?
function Stream:read_span()
  local items, position = self.source, self.read + 1
  local count
  if self.total then
    local left = self.total - self.read
    -- Chunks shrink towards the end, so that the workers finish together.
    count = math.min(self.size, self.largest and left // (4 * self.workers) + 1 or left)
    self.exhausted = count == left
  else
    position, items, count = 1, self:read_iterator()
  end
  self.read = self.read + count
  return count > 0 and { items = items, position = position, index = self.read - count + 1, count = count } or nil
end

---Keeps the first `count` items in the span, and puts the rest back.
---@param span luapool.Span
---@param count integer
function Stream:cut(span, count)
  if count == span.count then return end
  self.returned[#self.returned + 1] =
    { items = span.items, position = span.position + count, index = span.index + count, count = span.count - count }
  span.count = count
end

---Sends chunks until the workers have enough, reading no more than `room` new ones from the source.
---@param room number
function Stream:fill(room)
  while self.flying_count < 2 * self.workers do
    local span = table.remove(self.returned)
    if not span and room > 0 and not self.exhausted then span, room = self:read_span(), room - 1 end
    if not span then return end
    local sent, future, count = pcall(core.submit_chunk, self.batch, span.items, span.position, span.index,
      math.min(span.count, self.size), self.largest and CHUNK_BUDGET, self.flying, span)
    if not sent and type(future) == "string" then checks.fail("%s", future) end
    if not sent then error(future) end
    ---@cast future luapool.Future
    self.flying_count = self.flying_count + 1
    self:cut(span, count)
    self.inbox:add(future, span)
  end
end

---@param count integer Items that a chunk finished.
---@param seconds number
---@param first number The seconds of its first item, which include copying the function.
function Stream:adapt(count, seconds, first)
  local fitting = CHUNK_SECONDS / seconds
  if count > 1 then
    local each = (seconds - first) / (count - 1)
    fitting = math.max(CHUNK_SECONDS, SETUP_SHARE * (first - 2 * each)) / each
  elseif self.read > 4 * self.workers and self.read % 64 == 0 or self.done == count then
    fitting = math.max(fitting, 2) -- one item cannot tell its own cost from that of the copy
  end
  self.size = math.max(1, math.floor(math.min(fitting, 4 * math.max(count, self.size // 2), self.largest)))
end

---Waits for the next chunk to settle. Its results go in `results` under their indices, or else in the span.
---@param results? table
---@return luapool.Span? span Absent if no chunk is out.
function Stream:take(results)
  local span, future = self.inbox:take()
  if not future then return nil end
  self.flying[span], self.flying_count = nil, self.flying_count - 1
  span.results = results or {}
  -- imap gives the results that came before a time limit, and those can be read once the worker has let go.
  if not results and span.count > 1 and future:status() == "expired" then future:stopped(STOP_PATIENCE) end
  local count, seconds, first, err = core.collect(future, span.results, results and span.index or 1)
  self.done = self.done + count
  if err then
    span.error, span.count = err, count
    return span
  end
  if count < span.count then
    self.size = 1
  elseif self.largest then
    self:adapt(count, seconds, first)
  end
  self:cut(span, count)
  if self.progress then self.progress(self.done, self.total) end
  return span
end

---@param pool luapool.Pool
---@param fn luapool.Callable
---@param list any[]
---@param options? luapool.MapOptions
---@return any[]
function bulk.map(pool, fn, list, options)
  local stream <close> = open("map", pool, fn, list, options)
  local results = {}
  repeat
    stream:fill(math.huge)
    local span = stream:take(results)
    if span and span.error then error(span.error) end
  until not span
  return results
end

---Gives up on what comes after a failed span.
---@param failed luapool.Span
function Stream:drop_after(failed)
  local later, earlier = {}, {}
  for span, future in pairs(self.flying) do
    if span.index > failed.index then later[span] = future end
  end
  for _, span in ipairs(self.returned) do
    if span.index < failed.index then earlier[#earlier + 1] = span end
  end
  local _ <close> = checks.canceller(later)
  self.returned, self.exhausted = earlier, true
end

---@param pool luapool.Pool
---@param fn luapool.Callable
---@param source any[]|fun(): any
---@param options? luapool.ImapOptions
---@return fun(): integer?, any
---@return nil, nil, luapool.Stream
function bulk.imap(pool, fn, source, options)
  local stream = open("imap", pool, fn, source, options)
  local ordered = not options or options.ordered ~= false
  local early, early_count = {}, 0 -- spans that came before their turn, by index
  local span, results, at, count, before = nil, {}, 0, 0, 0

  ---@return luapool.Span?
  local function next_span()
    local wanted = before + count + 1
    while not early[wanted] do
      stream:fill(4 * stream.workers - early_count - stream.flying_count)
      local taken = stream:take()
      if not taken or not ordered then return taken end
      if taken.error then stream:drop_after(taken) end
      early[taken.index], early_count = taken, early_count + 1
    end
    local found = early[wanted]
    early[wanted], early_count = nil, early_count - 1
    return found
  end

  local function step()
    while at == count do
      if span and span.error then error(span.error) end
      span = next_span()
      if not span and stream.source_failure then error(stream.source_failure[1], 0) end
      if not span then return nil end
      results, at, count, before = span.results --[[@as table]], 0, span.count, span.index - 1
    end
    at = at + 1
    return before + at, results[at]
  end
  return step, nil, nil, stream
end

return bulk
