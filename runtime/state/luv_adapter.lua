-- A state has one luv loop, so a timer that one task leaves would fire in the next. After each task its
-- handles are closed and its requests run out. Handles made by `init`, a module or a worker_local stay.

---@type table, fun(hook: fun(loading: boolean)): function?, fun(hook: function), table<userdata, boolean>
local uv, on_change, on_reset, stays = ... -- `stays` is one for the state, however often luv is loaded
local walk, run, loop_alive = uv.walk, uv.run, uv.loop_alive
local close, is_closing, has_ref, ref, unref = uv.close, uv.is_closing, uv.has_ref, uv.ref, uv.unref
local error, pcall = error, pcall

local was_loading = true
on_change(function(loading)
  if loading == was_loading then return end
  walk(function(handle)
    if stays[handle] == nil then stays[handle] = was_loading end
  end)
  was_loading = loading
end)

on_reset(function()
  local held = {}
  repeat
    walk(function(handle)
      if is_closing(handle) then return end
      if not stays[handle] then
        close(handle)
      elseif has_ref(handle) then
        unref(handle)
        held[#held + 1] = handle
      end
    end)
    pcall(run, "once") -- a request's callback may open more
  until not loop_alive()
  for i = 1, #held do
    if not is_closing(held[i]) then ref(held[i]) end
  end
end)

-- libuv resumes its wait after a signal. A timer that keeps no loop alive lets an interrupt reach Lua code.
local TICK_MS = 50
local new_timer, timer_start, timer_stop, ticker = uv.new_timer, uv.timer_start, uv.timer_stop, nil

local function stop_ticking(ok, ...)
  pcall(timer_stop, ticker) -- the task may have closed every handle
  if not ok then error((...), 0) end
  return ...
end

function uv.run(mode)
  if mode == "nowait" then return run(mode) end
  local usable, closing = pcall(is_closing, ticker)
  if not usable or closing then ticker = new_timer() end
  unref(ticker)
  timer_start(ticker, TICK_MS, TICK_MS, function() end)
  return stop_ticking(pcall(run, mode))
end

-- The loop must outlive the task, and is closed with the state.
function uv.loop_close()
  local busy = false
  walk(function(handle) busy = busy or handle ~= ticker end)
  if busy then return nil, "EBUSY: resource busy or locked", "EBUSY" end
  return 0
end
