---@meta _
-- The private table that bindings/ hands to each file of this folder. For the type checker only.

---Futures in order of completion, each with a tag.
---@class luapool.Inbox
---@field add fun(self: luapool.Inbox, future: luapool.Future, tag: any)
---@field take fun(self: luapool.Inbox, timeout?: number): any, luapool.Future? Nothing if it is empty, or on a timeout.

---@class luapool.CensusEntry: luapool.Stats
---@field id integer Unique in the process, unlike the name.

---@class luapool.Core
---@field import fun(name: string): any What that file of this folder returns.
---@field now fun(): number
---@field cancelled fun(): boolean
---@field error fun(kind: luapool.ErrorKind, message: string): luapool.Error
---@field census fun(): luapool.CensusEntry[] Every live pool in the process.
---@field terminal_columns fun(): integer? Of stderr, if that is a terminal.
---@field write_stderr fun(text: string)
---@field is_callable fun(value: any): boolean
---@field is_future fun(value: any): boolean
---@field settled_at fun(future: luapool.Future): integer? Orders the futures that have settled.
---@field is_share fun(value: any): boolean
---@field check_owner fun(future: luapool.Future, call: string) Raises unless this state made the future's pool.
---@field inbox fun(): luapool.Inbox
---@field release_batch fun(batch: userdata)
local core = {}

---As `pool:submit`, but a task that is not accepted in time gets a cancelled future.
---@param pool luapool.Pool
---@param timeout number
---@param futures table Gets the future, under `key`, before it is submitted.
---@param key any
---@param fn luapool.Callable
---@return any future Or whatever an `on_full` function returned.
function core.submit_within(pool, timeout, futures, key, fn) end

---Checks the options of a map and encodes its function, once for all chunks.
---@param pool luapool.Pool
---@param fn luapool.Callable
---@param options luapool.ImapOptions
---@param lazy boolean
---@return userdata batch
function core.batch(pool, fn, options, lazy) end

---Sends `items[position]` as item number `index`, and so on.
---@param batch userdata
---@param items table
---@param position integer
---@param index integer
---@param count integer
---@param budget? number Seconds. With one, the chunk may take fewer than `count` items, and finish fewer still.
---@param futures table Gets the future, under `key`, before it is submitted.
---@param key any
---@return luapool.Future
---@return integer taken
function core.submit_chunk(batch, items, position, index, count, budget, futures, key) end

---Stores the results of a settled chunk from `results[position]` on.
---@param future luapool.Future
---@param results table
---@param position integer
---@return integer count
---@return number seconds
---@return number first The seconds of the first item.
---@return luapool.Error? err
function core.collect(future, results, position) end
