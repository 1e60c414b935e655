-- One thread's part in a round: random actions on the round's pool, and then a look at every future it holds.
local ledger = require "ledger"
local luapool = require "luapool"
local plan = require "spec.stress.plan"
local tasks = require "spec.stress.tasks"

local random, pick, one_in = math.random, plan.pick, plan.one_in

-- Waits for a future, and enters how it ended.
local function collect(ticket, future)
  local ok, result = future:try()
  if ok then
    if result ~= ticket then ledger.fail(("ticket %d got the result of %s"):format(ticket, result)) end
    return ledger.settled(ticket, "done")
  end
  ledger.settled(ticket, result.kind)
  if result.limit == "start_within" then ledger.unstarted(ticket) end
  local planned = result.limit == "memory_limit" or type(result.value) == "table" and result.value.planned
  if result.kind == "failed" and not planned then ledger.fail(result) end
end

local function cancel(ticket, future)
  if future:cancel(not one_in(4)) then ledger.won_cancel(ticket) end
end

-- Takes what pcall gave for a submit. Gives the future, or nothing after a refusal.
local function accepted(ticket, ok, result)
  if ok then return result end
  if result.kind ~= "rejected" then ledger.fail(result) end
  ledger.settled(ticket, "rejected")
end

local function hold(self, ticket, future)
  if future then self.held[#self.held + 1] = { ticket, future } end
  return ticket, future
end

local function submit(self, options, task, ...)
  local ticket = ledger.issue()
  return hold(self, ticket, accepted(ticket, pcall(self.pool.submit, self.pool, options, task, ticket, ...)))
end

-- One of the futures that it took lately, as those are the ones still on their way.
local function recent(self)
  local count = #self.held
  if count > 0 then return table.unpack(self.held[random(math.max(1, count - 7), count)]) end
end

local function with_recent(action)
  return function(self)
    local ticket, future = recent(self)
    if future then action(self, ticket, future) end
  end
end

local actions = {}

function actions.burst(self)
  local pool, count, futures, tiny = self.pool, random(self.flood and 4000 or 20), {}, tasks.tiny
  local before, submit_to = ledger.issue(count) - 1, pool.submit
  for i = 1, count do futures[i] = accepted(before + i, pcall(submit_to, pool, tiny, before + i)) or false end
  for _ = 1, random(0, count // 50) do
    local i = random(count)
    if futures[i] then cancel(before + i, futures[i]) end
  end
  for i = 1, count do
    if futures[i] then collect(before + i, futures[i]) end
  end
end

function actions.plain(self) submit(self, plan.task_options(), pick { tasks.tiny, tasks.failing, tasks.dirtying }) end

function actions.nap(self) submit(self, plan.task_options(), tasks.napping, random() * 0.001) end

function actions.greedy(self) submit(self, plan.task_options(), tasks.greedy, pick { 100, 100000, 8 << 20 }) end

function actions.values(self)
  submit(self, plan.task_options(), tasks.echo, { self.pool, ("x"):rep(pick { 1, 500, 40000 }) }, luapool.share { 1 })
end

-- With a limit: whoever would cancel it may be waiting for room.
function actions.endless(self)
  local options = plan.task_options()
  options.time_limit = 1e-6 + random() * 0.002
  submit(self, options, tasks.endless, random(100))
end

function actions.nested(self)
  submit(self, plan.task_options(), tasks.parent, self.pool, random(3), one_in(3) and random() * 0.001 or nil)
end

function actions.periodic(self)
  local ticket, options = ledger.issue(), { [pick { "every", "between" }] = 0.0001 + random() * 0.001 }
  local future = accepted(ticket, pcall(self.pool.submit, self.pool, options, os.time))
  if not future then return end
  future:wait(random() * 0.002)
  cancel(ticket, future)
  hold(self, ticket, future)
end

function actions.execute(self)
  local ticket = ledger.issue()
  accepted(ticket, pcall(self.pool.execute, self.pool, plan.task_options(), tasks.tiny, ticket))
end

function actions.from_c(self) ledger.submit_from_c(self.pool, tasks.tiny, ledger.issue()) end

-- The stats count its chunks, so its items stay among the tickets whose end nobody saw.
function actions.map(self)
  local items = {}
  for i = 1, random(40) do items[i] = ledger.issue() end
  local ok, results = pcall(self.pool.map, self.pool, tasks.tiny, items)
  if not ok and (not results.kind or results.kind == "failed") then ledger.fail(results) end
  if ok and table.concat(results, " ") ~= table.concat(items, " ") then ledger.fail("map gave other results") end
end

actions.next = with_recent(function(self, _, parent)
  local ticket = ledger.issue()
  hold(self, ticket, accepted(ticket, pcall(parent.next, parent, function() return ledger.ran(ticket) end)))
end)

actions.cancel = with_recent(function(_, ticket, future) cancel(ticket, future) end)

actions.collect = with_recent(function(_, ticket, future)
  if (one_in(2) and future.wait or future.stopped)(future, pick { 0, 0.0002, 0.01 }) then
    ledger.settled(ticket, future:status())
  end
end)

actions.on_done = with_recent(function(self, ticket, future)
  if not self.owns_pool or self.watched[ticket] then return end
  self.watched[ledger.watched(ticket)] = true
  future:on_done(function() ledger.settled(ledger.called_back(ticket), future:status()) end)
  self.pool:poll()
end)

-- Swaps futures with the other drivers, so that several threads wait for one, and race to cancel it.
actions.swap = with_recent(function(self, ticket, future)
  local ok, other = self.exchange:receive(0)
  self.exchange:send({ ticket, future }, 0)
  if not ok then return end
  if one_in(2) then cancel(other[1], other[2]) end
  if other[2]:wait(0.001) then ledger.settled(other[1], other[2]:status()) end
end)

function actions.resize(self) self.pool:configure(plan.sizing(self.flood)) end

function actions.prestart(self) self.pool:prestart() end

function actions.cancel_all(self)
  if one_in(10) then self.pool:cancel_all() end
end

function actions.stats(self)
  local stats = self.pool:stats()
  local settled = stats.done + stats.failed + stats.cancelled + stats.rejected + stats.expired
  if settled > stats.submitted or stats.active > stats.workers or stats.workers > stats.largest then
    ledger.fail(("impossible stats: %d of %d settled, %d of %d workers active, at most %d"):format(
      settled, stats.submitted, stats.active, stats.workers, stats.largest))
  end
end

local function shut_down(pool)
  if one_in(2) then return pool:shutdown() end
  for _, task in ipairs(pool:shutdown_now()) do
    if task.fn == tasks.napping then ledger.unstarted(task.args[1]) end
  end
end

local driver = { ACTIONS = {} }

for name in pairs(actions) do table.insert(driver.ACTIONS, name) end
table.sort(driver.ACTIONS)

-- `round` holds the pool, the exchange, the names of the actions to choose from, and the number of steps.
function driver.run(round, seed, owns_pool)
  math.randomseed(seed)
  local self = { pool = round.pool, exchange = round.exchange, flood = round.flood, owns_pool = owns_pool }
  self.held, self.watched = {}, {}
  local shutdown_step = round.shuts_down and random(round.steps // 2, round.steps * 2)
  for step = 1, round.steps do
    if luapool.now() > round.deadline or not ledger.has_room() then break end
    if step == shutdown_step then shut_down(self.pool) end
    actions[pick(round.actions)](self)
  end
  for _, entry in ipairs(self.held) do
    collect(entry[1], entry[2])
    entry[2]:stopped()
    if entry[2]:cancel() then ledger.fail("a settled future was cancelled") end
  end
end

return driver
