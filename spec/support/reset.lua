-- What the specs of the reset share: modules on disk, and a pool that runs one task at a time.
local luapool = require "luapool"
local support = require "spec.support"

local reset = {}

-- Puts modules (name -> source) on package.path. Gives their folder, for `<close>` or `:remove()`.
function reset.modules(sources)
  local folder, path = support.folder(), package.path
  for name, source in pairs(sources) do folder:write(name .. ".lua", source) end
  package.path = folder.path .. "/?.lua;" .. path
  local function remove()
    local _ <close> = folder
    package.path = path
    for name in pairs(sources) do package.loaded[name] = nil end
  end
  return setmetatable({ path = folder.path, remove = remove }, { __close = remove })
end

-- A pool of one worker, for `<close>`. Calling it runs a task and gives the results; `.pool` is the pool.
function reset.worker(options)
  local pool = luapool.single(options)
  return setmetatable({ pool = pool }, {
    __call = function(_, fn, ...) return pool:submit(fn, ...):get(support.PATIENCE) end,
    __close = function()
      pool:shutdown_now()
      pool:close()
    end,
  })
end

-- The same, and a channel whose length is the number of states built so far.
function reset.counting_worker(options)
  local builds = luapool.channel()
  options = options or {}
  local init = options.init
  options.init = function()
    builds:send(true)
    if init then init() end
  end
  return reset.worker(options), builds
end

-- Runs the tasks in order, and then once more, on one worker. Gives each task's first result.
function reset.observe(mode, tasks)
  local run <close> = reset.worker { reset = mode }
  local seen = {}
  for i = 1, 2 * #tasks do seen[i] = run(tasks[(i - 1) % #tasks + 1]) end
  return seen
end

return reset
