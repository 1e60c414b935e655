---@meta luapool
-- Definitions of the public API, for editors. This file is never run.
--
-- Times are seconds on a monotonic clock. Without a timeout a call waits for as long as it takes; with zero or less it
-- only checks. A wrong type, a NaN time or an unknown option raises at once. Every wait can be interrupted: in a task
-- by cancelling it, in a script by Ctrl-C.

---A function, or a table with `__call`.
---@alias luapool.Callable function|table

---@alias luapool.Status
---| "queued" # Waiting for a worker, for its time, or for another task.
---| "running"
---| "done" # It returned.
---| "failed" # It raised, or passed `memory_limit`.
---| "cancelled"
---| "rejected" # The pool was full or shut down.
---| "expired" # It passed `time_limit` or `start_within`.

---@alias luapool.ErrorKind
---| "failed"
---| "cancelled"
---| "rejected"
---| "expired"
---| "timeout" # Only the wait ran out; the task goes on.

---@alias luapool.State
---| "running" # Takes tasks.
---| "shutdown" # Finishes the tasks it has.
---| "stop" # Has cancelled its tasks.
---| "tidying" # Runs the `terminated` hook.
---| "terminated"

---@alias luapool.Policy
---| "block" # The submitter waits for room.
---| "abort" # `submit` raises a "rejected" error.
---| "caller_runs" # The task runs on the submitter's thread, in a worker state.
---| "discard" # The new task's future is "rejected".
---| "discard_oldest" # A queued task is "rejected" to make room.

---`tostring(err)` and `..` give the whole story.
---@class luapool.Error
---@field kind luapool.ErrorKind
---@field message string
---@field value? any A copy of what the task raised.
---@field traceback? string The worker's.
---@field task? string The task's name.
---@field pool? string The pool's name.
---@field limit? "time_limit"|"start_within"|"memory_limit" The limit that ended the task.
---@field index? integer The item that failed, in `map` and `imap`.
---@operator concat(any): string

---@class luapool.TaskInfo
---@field name string The task's.
---@field pool string The pool's name.
---@field worker integer As from `luapool.worker_id`.

---What `pool:configure` can change.
---@class luapool.Sizing
---@field core? integer Workers that stay when idle. Default: `max`, or else `luapool.cpus()`.
---@field max? integer The most workers. Default: `core`, or else `luapool.cpus()`.
---@field keep_alive? number Seconds that a worker above `core` stays idle. Default 60.
---@field core_timeout? boolean Whether idle core workers leave too. Default false.
---@field queue? number Tasks that may wait: 0 hands off directly, `math.huge` has no bound. Default 10000.
---What happens to a task that finds no room. `submit` returns what a function here returns. Default "block".
---@field on_full? luapool.Policy|fun(pool: luapool.Pool, fn: luapool.Callable, ...: any): any

---@class luapool.Options: luapool.Sizing
---@field name? string For thread names, errors and metrics. Default "pool-N".
---@field queue_bytes? number Bytes of payload at which a bounded queue is full too. Default 256 MiB.
---Whether workers above `core` start only once the queue is full. Default "when_full" with a finite `queue` option.
---@field grow? "when_full"|"eager"
---@field init? fun() Runs in each new worker state, and sets the baseline. If it raises, the waiting tasks fail.
---@field reset? "rollback"|"fresh"|"none" What is done to a worker's state after each task. Default "rollback".
---@field keep? string[] Modules, or dotted paths of tables, that are not rolled back.
---@field before? fun(info: luapool.TaskInfo) Runs on the worker before each task.
---@field after? fun(info: luapool.TaskInfo, err: luapool.Error?) Runs on the worker after each task.
---@field terminated? fun() Runs once when the pool ends, in a new state that has not run `init`.
---@field time_limit? number Seconds, for tasks that give none.
---@field memory_limit? integer Bytes of Lua heap for each worker. The task that passes it fails.
---@field max_tasks? integer Tasks after which a worker's state is built anew.
---@field stack_size? integer Bytes of C stack for each worker; raised to 1 MiB if less.
---@field nice? integer The workers' scheduling priority, from -20 to 19.

---@class luapool.RunOptions
---@field name? string Default: the `file:line` of the function.
---@field time_limit? number Seconds from its start, after which it is interrupted and "expired".
---@field start_within? number Seconds in the queue, after which it is "expired".
---@field priority? integer Higher ones leave the queue first. Default 0.
---@field delay? number Seconds before it joins the queue.

---@class luapool.TaskOptions: luapool.RunOptions
---@field every? number Repeats it, this many seconds from start to start. Missed runs are skipped.
---@field between? number Repeats it, this many seconds from end to start. Not together with `every`.

---@class luapool.MapOptions: luapool.RunOptions
---@field chunk? integer Items to a task. By default it adapts to their cost.
---@field progress? boolean|fun(done: integer, total: integer?) True draws a bar when stderr is a terminal.

---@class luapool.ImapOptions: luapool.MapOptions
---@field ordered? boolean False gives results as they come. Default true.

---A task that `shutdown_now` took out of the queue.
---@class luapool.Unstarted
---@field fn luapool.Callable
---@field args { n: integer, [integer]: any } As from `table.pack`.
---@field name string

---In seconds.
---@class luapool.Timing
---@field p50 number
---@field p99 number
---@field max number

---@class luapool.Stats
---@field name string
---@field state luapool.State
---@field core integer
---@field max integer
---@field workers integer
---@field active integer Workers that are running a task.
---@field largest integer The most workers there have been.
---@field stuck integer Threads in a task that could not be stopped.
---@field queued integer Tasks waiting for a worker.
---@field scheduled integer Tasks waiting for their time, or for another task.
---@field submitted integer
---@field done integer
---@field failed integer
---@field cancelled integer
---@field rejected integer
---@field expired integer
---@field watched_bytes integer Bytes that a rollback compares.
---@field wait luapool.Timing Time in the queue.
---@field run luapool.Timing
---@field reset luapool.Timing

---The outcome of one task. A failure that nobody reads is reported on stderr when its future is collected.
---@class luapool.Future
local Future = {}

---Gives a copy of the task's results, each time it is called. Raises a `luapool.Error` if there are none in time.
---@param timeout? number Seconds.
---@return any ...
function Future:get(timeout) end

---As `get`, but gives `true` and the results, or `false` and the `luapool.Error`.
---@param timeout? number Seconds.
---@return boolean ok
---@return any ...
function Future:try(timeout) end

---@param timeout? number Seconds.
---@return boolean settled However the task ended.
function Future:wait(timeout) end

---Seeing a failure here counts as having read it.
---@return luapool.Status
function Future:status() end

---@param interrupt? boolean False lets a running task run on, with its outcome dropped. Default true.
---@return boolean cancelled False if the future had settled already.
function Future:cancel(interrupt) end

---Waits until none of the task's code runs, or ever will. That can be later than a cancelled future settles.
---@param timeout? number Seconds.
---@return boolean stopped
function Future:stopped(timeout) end

---Runs `fn` on the pool with this task's results. An error skips `fn` and passes to the new future.
---@param fn luapool.Callable
---@return luapool.Future
function Future:next(fn) end

---Has `pool:poll` call `fn` in this state once the future has settled. Raises unless this state made the pool.
---@param fn fun(future: luapool.Future)
function Future:on_done(fn) end

---As `get`, but yields until `pool:poll` resumes the coroutine. Raises outside a coroutine, and unless this state made
---the pool.
---@async
---@return any ...
function Future:await() end

---Worker threads and their queue. As a `<close>` variable it does `close`, after `shutdown_now` if an error left the
---scope. It shuts down when its last handle is collected.
---@class luapool.Pool
local Pool = {}

---Runs `fn(...)` on a worker, on copies of its arguments and of what it captures. Task options may come first.
---Raises if a value cannot travel, and a "rejected" `luapool.Error` if "block" or "abort" refuses the task.
---@param fn luapool.Callable
---@param ... any
---@return luapool.Future
---@overload fun(self: luapool.Pool, options: luapool.TaskOptions, fn: luapool.Callable, ...: any): luapool.Future
function Pool:submit(fn, ...) end

---As `submit`, without a future. A failure is reported on stderr.
---@param fn luapool.Callable
---@param ... any
---@overload fun(self: luapool.Pool, options: luapool.TaskOptions, fn: luapool.Callable, ...: any)
function Pool:execute(fn, ...) end

---Runs every function and waits for them. Those that are unfinished at the timeout are cancelled.
---@param fns luapool.Callable[]
---@param timeout? number Seconds for the whole call.
---@return luapool.Future[] futures All settled, in the order of `fns`.
function Pool:invoke_all(fns, timeout) end

---Gives the results of the first function to succeed, and cancels the others. Raises the last failure if all fail, and
---a "timeout" `luapool.Error` if none succeeds in time.
---@param fns luapool.Callable[] At least one.
---@param timeout? number Seconds for the whole call.
---@return any ...
function Pool:invoke_any(fns, timeout) end

---Calls `fn` on every item, in parallel. The first failure cancels the rest, and is raised with its `index`.
---@generic T, R
---@param fn fun(item: T, index: integer): R
---@param list T[]
---@param options? luapool.MapOptions
---@return R[] results In the order of `list`; a nil result leaves a hole.
---@overload fun(self: luapool.Pool, fn: luapool.Callable, list: table|userdata, options?: luapool.MapOptions): any[]
function Pool:map(fn, list, options) end

---As `map`, for `for index, result in ...`. It reads only a little ahead; leaving the loop cancels the rest.
---@param fn luapool.Callable|fun(item: any, index: integer): any
---@param source any[]|fun(): any A list, or an iterator that ends with nil.
---@param options? luapool.ImapOptions
---@return fun(): integer, any
---@return nil
---@return nil
---@return table closing
function Pool:imap(fn, source, options) end

---Starts the core workers now, not as tasks come.
---@return integer started
function Pool:prestart() end

---Applies all of the changes, or raises and applies none.
---@param changes luapool.Sizing
function Pool:configure(changes) end

---Refuses new tasks and ends periodic ones. The others still run. It does not wait.
function Pool:shutdown() end

---As `shutdown`, but cancels every task, and interrupts those that are running. It does not wait.
---@return luapool.Unstarted[] unstarted
function Pool:shutdown_now() end

---Cancels every task. The pool stays open.
---@return integer cancelled
function Pool:cancel_all() end

---Raises in one of the pool's own tasks.
---@param timeout? number Seconds.
---@return boolean terminated
function Pool:await_termination(timeout) end

---Shuts down, waits for the tasks, and runs pending callbacks. Raises in one of the pool's own tasks.
function Pool:close() end

---@return luapool.State
function Pool:state() end

---@return luapool.Stats
function Pool:stats() end

---A descriptor that is readable while `poll` has work. The pool owns it. Raises unless this state made the pool.
---@return integer
function Pool:fd() end

---Runs the `on_done` callbacks and resumes the `await`s that are ready, without blocking; then raises the first error
---among them, if any. Raises unless this state made the pool.
---@return integer ran
function Pool:poll() end

---A queue of copied values between states. `#channel` is how many it holds; `<close>` closes it.
---@class luapool.Channel
---@operator len: integer
local Channel = {}

---Waits for room. Raises if the value cannot travel.
---@param value any
---@param timeout? number Seconds.
---@return boolean sent
---@return "timeout"|"closed"|nil reason
function Channel:send(value, timeout) end

---@param timeout? number Seconds.
---@return boolean received
---@return any value Or, after false, "timeout" or "closed".
function Channel:receive(timeout) end

---Makes sends fail, and wakes everyone who waits. What it holds can still be received.
function Channel:close() end

---A value that lasts for one task.
---@class luapool.TaskLocal
local TaskLocal = {}

---@return any value What this task set or inherited, or else the default.
function TaskLocal:get() end

---@param value any
function TaskLocal:set(value) end

---Goes back to the default.
function TaskLocal:remove() end

---@class luapool.TaskLocalOptions
---@field default? any Each task gets a copy.
---@field inherit? boolean Whether a task starts with a copy of its submitter's value.

---A value that lasts as long as a worker's state, and is never rolled back.
---@class luapool.WorkerLocal
local WorkerLocal = {}

---Builds this state's value on the first call. Raises what the factory raises.
---@return any
function WorkerLocal:get() end

---@class luapool
---@field _VERSION string Such as "0.1.0".
local luapool = {}

---Makes a pool. Workers start as tasks come.
---@param options? luapool.Options
---@return luapool.Pool
function luapool.new(options) end

---A pool whose `core` and `max` are both `size`.
---@param size integer
---@param options? luapool.Options Without `core` and `max`.
---@return luapool.Pool
function luapool.fixed(size, options) end

---A pool of one worker, which cannot be resized.
---@param options? luapool.Options Without `core` and `max`.
---@return luapool.Pool
function luapool.single(options) end

---A pool with no queue that starts a worker, up to 1024, whenever none is idle. Idle ones leave.
---@param options? luapool.Options
---@return luapool.Pool
function luapool.cached(options) end

---For `for index, future in ...`, in the order they settle. The loop raises a "timeout" `luapool.Error` if time is up.
---@param futures luapool.Future[]
---@param timeout? number Seconds for the whole loop.
---@return fun(): integer, luapool.Future
---@return nil
---@return nil
---@return userdata closing
function luapool.as_completed(futures, timeout) end

---A timeout cancels nothing.
---@param futures luapool.Future[]
---@param timeout? number Seconds for the whole call.
---@return boolean settled
function luapool.wait_all(futures, timeout) end

---Gives a future that has settled, or nil on a timeout and for an empty list.
---@param futures luapool.Future[]
---@param timeout? number Seconds.
---@return integer? index
---@return luapool.Future? future
function luapool.wait_any(futures, timeout) end

---@param capacity? number 0 makes a send wait for its receiver; `math.huge` has no bound. Default 1024.
---@return luapool.Channel
function luapool.channel(capacity) end

---Makes a deep, read-only copy that tasks read in place, by indexing, `#`, `pairs` and `ipairs`. Raises unless the
---table is plain data.
---@generic T: table
---@param data T
---@return T share Its `type` is "userdata".
function luapool.share(data) end

---@param options? luapool.TaskLocalOptions
---@return luapool.TaskLocal
function luapool.task_local(options) end

---@param factory fun(): any Builds a worker's value.
---@param close? fun(value: any) Runs when that worker's state ends.
---@return luapool.WorkerLocal
function luapool.worker_local(factory, close) end

---Has `fn` run after each task, before the rollback, to put back state that lives in C. Call it in `init` or while a
---module loads. Outside a worker it does nothing.
---@param fn fun()
function luapool.on_reset(fn) end

---@return integer? id 1 or more on a worker, 0 under "caller_runs", nil outside a task.
function luapool.worker_id() end

---@return boolean cancelled Whether the calling task was cancelled or has expired.
function luapool.cancelled() end

---@param seconds number
function luapool.sleep(seconds) end

---@return number seconds On a monotonic clock that all states share.
function luapool.now() end

---@return integer cpus Those that the process may use, given its affinity and its cgroup's quota.
function luapool.cpus() end

---@return string text The stats of every live pool in the process, in Prometheus's text format.
function luapool.metrics() end

return luapool
