-- The layout proof is made once in a process, so the fallback gets processes of its own.
local support = require "spec.support"

describe("without the byte compare", function()
  it("the baseline is watched in another way", function()
    local folder <close> = support.folder()
    local command = support.lua .. " " .. support.quote(folder:write("watched.lua", [[
      local pool <close> = require("luapool").single()
      pool:submit(os.time):get()
      print(pool:stats().watched_bytes)
    ]]))
    local function watched(prefix) return assert(tonumber(support.shell(prefix .. command).stdout)) end
    assert.not_equal(watched("unset LUAPOOL_PORTABLE; "), watched("LUAPOOL_PORTABLE=1 "))
  end)

  for topic in ("matrix modules finalizers locals options hooks libraries property memory"):gmatch("%S+") do
    it("the reset passes its specs: " .. topic, function()
      local result = support.shell(('LUAPOOL_PORTABLE=1 %s "$(command -v busted)" spec/reset/%s_spec.lua'):format(
        support.lua, topic))
      assert.equal(0, result.status, result.stdout .. result.stderr)
    end)
  end
end)
