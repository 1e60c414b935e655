-- One SQLite connection for each worker: opened on first use, kept across tasks, closed with the worker.
-- Needs LuaSQL's SQLite driver (Debian: lua-sql-sqlite3).
local luapool = require "luapool"
local driver = require "luasql.sqlite3"

local path = os.tmpname()
local opened, closed = luapool.channel(), luapool.channel()

---@return userdata connection
local function connect() return assert(driver.sqlite3():connect(path)) end

local setup = connect()
assert(setup:execute "CREATE TABLE orders (customer INTEGER, cents INTEGER)")
assert(setup:execute [[
  WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
  INSERT INTO orders SELECT id % 50 + 1, id FROM ids
]])
setup:close()

local database = luapool.worker_local(function()
  opened:send(true)
  return connect()
end, function(connection)
  closed:send(connection:close())
end)

---@param customer integer
---@return integer cents
local function total_of(customer)
  local query = ("SELECT sum(cents) FROM orders WHERE customer = %d"):format(customer)
  local cursor = assert(database:get():execute(query))
  local cents = cursor:fetch()
  cursor:close()
  return math.tointeger(cents)
end

local customers = {}
for id = 1, 50 do customers[id] = id end

local pool = luapool.fixed(4)
local total = 0
for _, cents in ipairs(pool:map(total_of, customers)) do total = total + cents end
pool:close()
os.remove(path)

print(("%d queries, %d cents in all"):format(#customers, total))
print(("connections: %d opened, %d closed"):format(#opened, #closed))
