rockspec_format = "3.0"
package = "luapool"
version = "0.1.0-1"

-- `luarocks make` builds the folder it is run in. `make rock` puts this checkout's address here.
source = { url = "git+file://." }

description = {
  summary = "A thread pool for Lua 5.4 in which every task starts from the same state",
  detailed = [[
Runs ordinary Lua functions on operating-system threads, with the sizing, queueing and shutdown rules of Java's
ThreadPoolExecutor. Each worker has a Lua state of its own, which is rolled back after every task. It has futures,
cancellation, time and memory limits, channels, timers and a parallel map.]],
  license = "MIT",
  labels = { "threads" },
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }

build = {
  type = "make",
  build_target = "module",
  install_target = "install-module",
  variables = {
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS)",
    LUA_CFLAGS = "-I$(LUA_INCDIR)",
    LUA_CMODDIR = "$(LIBDIR)",
    LUA_LMODDIR = "$(LUADIR)",
  },
  copy_directories = { "docs", "examples" },
}
