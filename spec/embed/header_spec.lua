-- luapool.h as a host's compiler sees it.
local support = require "spec.support"

local HEADER = "runtime/include/luapool.h"
local FLAGS = "-pedantic -Wall -Wextra -Wshadow -Wconversion -fsyntax-only -Iruntime/include"

-- It needs none of Lua's headers, may be included twice, and has macros that are valid in each language.
local USE = [[
#define OK 0 /* as curses.h has it */
#include <luapool.h>
#include <luapool.h>

int main(void) {
    luapool_sizing sizing = LUAPOOL_SIZING_UNSET;
    sizing.queue = LUAPOOL_UNBOUNDED;
    sizing.keep_alive = LUAPOOL_FOREVER;
    return luapool_pool_configure(luapool_pool_retain(NULL), &sizing) == LUAPOOL_OK ? OK : 1;
}
]]

describe("luapool.h", function()
  for _, language in ipairs { "c -std=c11 -Wstrict-prototypes", "c++ -std=c++11", "c++ -std=c++20" } do
    it("compiles without a warning as pedantic " .. language:match("std=(%S+)"), function()
      local folder <close> = support.folder()
      local result = support.shell(("%s -x %s %s %s"):format(
        os.getenv("LUAPOOL_CC"), language, FLAGS, support.quote(folder:write("use", USE))))
      assert.equal("", result.stderr)
      assert.equal(0, result.status)
    end)
  end

  it("declares no function that the C tests leave uncalled", function()
    local tests, declared = support.shell("cat spec/embed/*.c").stdout, 0
    for name in support.read(HEADER):gmatch("\nLUAPOOL_API [^(\n]-([%w_]+)%(") do
      declared = declared + 1
      assert(tests:find(name .. "[(,]"), "no test calls " .. name)
    end
    assert.is_true(declared > 0)
  end)
end)
