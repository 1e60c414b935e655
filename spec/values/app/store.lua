-- Sentinels, private state, and objects made of closures.
local store = { DELETED = {}, NULL = setmetatable({}, { __tostring = function() return "null" end }) }

store.defaults = { retries = 3 }
store.log = {}
store.accounts = {}

local ABSENT = {}
function store.absent() return ABSENT end
function store.is_absent(value) return value == ABSENT end

local last_id = 0
function store.next_id()
  last_id = last_id + 1
  return last_id
end

function store.finder(rows)
  return function(key) return rows[key] or ABSENT end
end

local function account(sum)
  return { balance = function() return sum end }
end

local current = account(0)
function store.current() return current end
function store.switch(sum)
  current = account(sum)
  return current
end

function store.open(name, sum)
  store.accounts[name] = account(sum)
  return store.accounts[name]
end

return store
