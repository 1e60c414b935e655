-- Waiting for several futures. None of it polls: an inbox hands futures over as they settle.

---@type luapool.Core
local core = ...
local checks = core.import("checks")
local combinators = {}

---@param futures luapool.Future[]
---@return luapool.Inbox
local function inbox_of(futures)
  local inbox, settled, moments = core.inbox(), {}, {}
  for index, future in ipairs(futures) do
    moments[index] = core.settled_at(future) or false
    if moments[index] then settled[#settled + 1] = index end
  end
  table.sort(settled, function(a, b) return moments[a] < moments[b] end)
  for _, index in ipairs(settled) do
    inbox:add(futures[index], index)
  end
  for index, future in ipairs(futures) do
    if not moments[index] then inbox:add(future, index) end
  end
  return inbox
end

---@param futures luapool.Future[]
---@param deadline number
---@return boolean settled
local function wait_until(futures, deadline)
  for _, future in ipairs(futures) do
    if not future:wait(deadline - core.now()) then return false end
  end
  return true
end

---@param futures luapool.Future[]
---@param timeout? number
---@return boolean settled
function combinators.wait_all(futures, timeout)
  return wait_until(checks.list(futures, "future", core.is_future), checks.deadline(timeout))
end

---@param futures luapool.Future[]
---@param timeout? number
---@return integer? index
---@return luapool.Future? future
function combinators.wait_any(futures, timeout)
  futures = checks.list(futures, "future", core.is_future)
  local deadline = checks.deadline(timeout)
  for index, future in ipairs(futures) do
    if future:wait(0) then return index, future end
  end
  local inbox <close> = inbox_of(futures)
  local index = inbox:take(deadline - core.now())
  if not index then return nil end
  return index, futures[index]
end

---@param futures luapool.Future[]
---@param timeout? number
---@return fun(): integer?, luapool.Future?
---@return nil, nil, luapool.Inbox
function combinators.as_completed(futures, timeout)
  futures = checks.list(futures, "future", core.is_future)
  local deadline, left = checks.deadline(timeout), #futures
  local inbox = inbox_of(futures)
  local function step()
    if left == 0 then return nil end
    local index = inbox:take(deadline - core.now())
    if not index then
      error(core.error("timeout", string.format("the wait timed out with %d of %d futures unsettled", left, #futures)))
    end
    left = left - 1
    return index, futures[index]
  end
  return step, nil, nil, inbox
end

---@param pool luapool.Pool
---@param deadline number
---@param futures luapool.Future[] Gets the new one at its end.
---@param fn luapool.Callable
local function submit(pool, deadline, futures, fn)
  local index = #futures + 1
  local future = core.submit_within(pool, deadline - core.now(), futures, index, fn)
  if not core.is_future(future) then
    error(core.error("rejected", "the pool refused a task, and its on_full function gave no future"))
  end
  futures[index] = future
end

---@param pool luapool.Pool
---@param fns luapool.Callable[]
---@param timeout? number
---@return luapool.Future[]
function combinators.invoke_all(pool, fns, timeout)
  fns = checks.list(fns, "function", core.is_callable)
  local deadline, futures = checks.deadline(timeout), {}
  local on_error <close> = checks.canceller(futures)
  for _, fn in ipairs(fns) do
    submit(pool, deadline, futures, fn)
  end
  if not wait_until(futures, deadline) then
    for i = #futures, 1, -1 do
      futures[i]:cancel()
    end
  end
  on_error.keep = true
  return futures
end

---@param pool luapool.Pool
---@param fns luapool.Callable[]
---@param timeout? number
---@return any ...
function combinators.invoke_any(pool, fns, timeout)
  fns = checks.list(fns, "function", core.is_callable)
  if #fns == 0 then checks.fail("invoke_any needs at least one function, and the list is empty") end
  local deadline, futures, settled = checks.deadline(timeout), {}, 0
  local _ <close> = checks.canceller(futures)
  local inbox <close> = core.inbox()
  while true do
    local more = #futures < #fns
    local _, future = inbox:take(more and 0 or deadline - core.now())
    if future then
      settled = settled + 1
      if future:status() == "done" then return future:get() end
      if core.now() >= deadline then break end
      if settled == #fns then return future:get() end
    elseif more and core.now() < deadline then
      submit(pool, deadline, futures, fns[#futures + 1])
      inbox:add(futures[#futures], #futures)
    else
      break
    end
  end
  error(core.error("timeout", "the wait timed out before any task succeeded"))
end

---@async
---@param future luapool.Future
---@return any ...
function combinators.await(future)
  local owned, why = pcall(core.check_owner, future, "await")
  if not owned then checks.fail("%s", why) end
  if not coroutine.isyieldable() then checks.fail("await must be called in a coroutine; elsewhere use get") end
  if future:wait(0) then return future:get() end
  local cqueues = package and package.loaded.cqueues
  if cqueues and select(2, cqueues.running()) then -- only its controller may resume this coroutine
    local settled = require("cqueues.condition").new()
    future:on_done(function() settled:signal() end)
    repeat
      settled:wait()
    until future:wait(0)
    return future:get()
  end
  local waiter, waiting = coroutine.running(), true
  future:on_done(function()
    if not waiting or coroutine.status(waiter) ~= "suspended" then return end
    local ok, err = coroutine.resume(waiter)
    if ok then return end
    coroutine.close(waiter)
    error(err, 0)
  end)
  repeat
    coroutine.yield()
  until future:wait(0) -- something other than `poll` may resume it
  waiting = false
  return future:get()
end

return combinators
