-- Wherever a module came from, its code works in a task.
local case = ...
local same = require "spec.support.same"
local support = require "spec.support"

local SOURCE = [[
local Private = {}
Private.__index = Private
function Private:twice() return 2 * self.n end
local M = {}
function M.new(n) return setmetatable({ n = n }, Private) end
function M.owns(value) return getmetatable(value) == Private end
return M
]]

local function works(run, module)
  same({ 6, true }, run(function(object) return { object:twice(), module.owns(object) } end, module.new(3)))
end

local function goes_by_name(run, name)
  local module = require(name)
  works(run, module)
  assert(module.owns(run(module.new, 1)), "the class came back as a copy")
  assert(run(function() return module == require(name) end), "the task got a copy of the module")
end

-- Writes `widget.lua`, or another file, and puts its folder on the path.
local function install(text, file, directory)
  local folder = support.folder()
  local root = folder.path .. "/" .. (directory or "lib")
  local path = root .. "/" .. (file or "widget.lua")
  assert(os.execute("mkdir -p " .. support.quote(path:match "(.*)/")))
  support.write(path, text)
  package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(root, root, package.path)
  return folder, path
end

for _, saved in ipairs {
  { "a byte order mark", "\xEF\xBB\xBF" .. SOURCE },
  { "CRLF line ends", (SOURCE:gsub("\n", "\r\n")) },
  { "a shebang", "#!/usr/bin/env lua5.4\n" .. SOURCE },
  { "all three", "\xEF\xBB\xBF#!/usr/bin/env lua5.4\r\n" .. SOURCE:gsub("\n", "\r\n") },
} do
  case("a module saved with " .. saved[1], function(run)
    local _ <close> = install(saved[2])
    goes_by_name(run, "widget")
  end)
end

case("a module under a long path with spaces and accents", function(run)
  local _ <close> = install(SOURCE, "café crème.lua", "Mes documents/été 100%/" .. ("long name "):rep(20))
  goes_by_name(run, "café crème")
end)

case("a package's init.lua under a dotted name", function(run)
  local _ <close> = install(SOURCE, "acme/widget/init.lua")
  goes_by_name(run, "acme.widget")
end)

case("package.path extended after a worker has started", function(run)
  run(type, 1)
  local _ <close> = install(SOURCE)
  same(4, run(function() return require("widget").new(2):twice() end))
  goes_by_name(run, "widget")
end)

case("package.cpath is the submitter's", function(run)
  run(type, 1)
  package.cpath = package.cpath .. ";./native/?.so"
  same(package.cpath, run(function() return package.cpath end))
end)

case("a module whose folder has left package.path", function(run)
  local before = package.path
  local _ <close> = install(SOURCE)
  local widget = require "widget"
  package.path = before
  works(run, widget)
end)

case("a module whose file is gone", function(run)
  local _ <close>, path = install(SOURCE)
  local widget = require "widget"
  assert(os.remove(path))
  works(run, widget)
end)

case("a module precompiled from another path", function(run)
  local _ <close> = install(string.dump(assert(load(SOURCE, "@src/widget.lua"))))
  goes_by_name(run, "widget")
end)

case("a module precompiled and stripped", function(run)
  local _ <close> = install(string.dump(assert(load(SOURCE)), true))
  goes_by_name(run, "widget")
end)

case("a file run with dofile", function(run)
  local _ <close>, path = install(SOURCE)
  works(run, dofile(path))
end)

case("a module that only defines globals", function(run)
  local _ <close> = install("RATE = 3\nfunction taxed(n) return n * RATE end")
  require "widget"
  same(6, run(assert(load "return taxed(2)")))
end)

case("a module from package.preload", function(run)
  package.preload.widget = assert(load(SOURCE, "=bundle"))
  goes_by_name(run, "widget")
end)

case("a preload function written in the script, after a worker has started", function(run)
  run(type, 1)
  local factor = 3
  package.preload.widget = function(name)
    return { name = name, scale = function(n) return factor * n end }
  end
  same({ "widget", 6 }, run(function() return { require("widget").name, require("widget").scale(2) } end))
  local widget = require "widget"
  assert(run(function() return widget end) == widget)
end)

case("a C module from package.preload", function(run)
  package.preload.files = assert(package.loadlib(assert(package.searchpath("lfs", package.cpath)), "luaopen_lfs"))
  same("directory", run(function() return require("files").attributes("spec", "mode") end))
end)

case("a table that the script put in package.loaded", function(run)
  package.loaded.widget = assert(load(SOURCE))()
  works(run, require "widget")
end)

case("a module from the script's own searcher", function(run)
  table.insert(package.searchers, function(name) return name == "widget" and load(SOURCE) or nil end)
  local widget = require "widget"
  table.remove(package.searchers)
  works(run, widget)
end)

case("a module that was loaded again", function(run)
  local _ <close> = install(SOURCE)
  goes_by_name(run, "widget")
  package.loaded.widget = nil
  goes_by_name(run, "widget")
end)

case("a module whose body is a function that builds it", function(run)
  local _ <close> = install("local function build()\n" .. SOURCE .. "\nend\nreturn build()")
  goes_by_name(run, "widget")
end)

case("a module that exports the function that built it", function(run)
  local _ <close> = install("local function build()\n" .. SOURCE .. "\nend\nlocal M = build() M.build = build return M")
  goes_by_name(run, "widget")
  works(run, require("widget").build())
end)

case("a module that was minified to one line", function(run)
  local _ <close> = install((SOURCE:gsub("\n", " ")))
  goes_by_name(run, "widget")
end)

case("a module whose functions a factory made at load, over what cannot be copied", function(run)
  local _ <close> = install [[
    local lpeg = require "lpeg"
    local function matcher(pattern)
      return function(text) return pattern:match(text) end
    end
    return { digits = matcher(lpeg.C(lpeg.R "09" ^ 1)), matcher = matcher }
  ]]
  local widget = require "widget"
  same({ "12", "34" }, { run(widget.digits, "12a"), run(function() return widget.digits "34b" end) })
end)
