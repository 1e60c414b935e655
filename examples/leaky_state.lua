-- The classic bug of a reused worker: one request's user is seen by the next. The default reset removes it.
local luapool = require "luapool"

-- Stands in for a file session.lua. Its `user` is a module-level local, so there is one for each worker.
function package.preload.session()
  local session, user = {}, nil
  ---@param name string
  function session.log_in(name) user = name end
  ---@return string
  function session.user() return user or "nobody" end
  return session
end

---@param request { path: string, user: string? }
---@return string line
local function handle(request)
  local session = require "session"
  if request.user then session.log_in(request.user) end -- and nothing ever logs out
  return ("%s is served to %s"):format(request.path, session.user())
end

local requests = { { path = "/account", user = "admin" }, { path = "/public" } }

for _, reset in ipairs { "none", "rollback" } do
  local pool <close> = luapool.single { reset = reset }
  print(('reset = "%s"'):format(reset))
  for _, line in ipairs(pool:map(handle, requests)) do print("  " .. line) end
end
