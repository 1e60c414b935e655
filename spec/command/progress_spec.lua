local command = require "spec.support.command"

local MAP = "luapool.single():map(luapool.sleep, { 0.11, 0.11, 0, 0 }, { progress = true, chunk = 1 }) say('after')"

-- What the terminal shows after each redraw of the bar, and what follows the bar's line.
local function frames_of(source, columns)
  local bar, rest = command.on_terminal(command.line("", source), columns).stdout:match("^([^\n]*)\n(.*)$")
  local frames = {}
  for frame in bar:gsub("\27%[[?%d]*%a", ""):gmatch("[^\r]+") do frames[#frames + 1] = frame end
  return frames, rest
end

describe("progress = true", function()
  it("redraws one line with the count, the rate and the time left, and then ends it", function()
    local frames, rest = frames_of(MAP)
    assert.matches("^%[%.+%] +0%%  0/4 ", frames[1])
    assert.matches("^%[#+%.+%] +25%%  1/4  [%d.]+/s  %d+:%d%d left$", frames[2])
    assert.matches("^%[#+%] 100%%  4/4  [%d.]+/s  in %d+:%d%d$", frames[#frames])
    assert.equal("after\n", rest)
  end)

  it("keeps the count and the time in view on a narrow terminal", function()
    local frames = frames_of(MAP, 40)
    for _, frame in ipairs(frames) do assert.is_true(#frame <= 40, frame) end
    assert.matches("1/4.* left$", frames[2])
  end)

  it("counts without a bar when the total is unknown", function()
    local frames = frames_of([[
      for _ in luapool.new():imap(string.upper, ("abc"):gmatch("."), { progress = true }) do end]])
    assert.matches("^3 done  %S+/s  %d+:%d%d elapsed$", frames[#frames])
  end)

  it("finishes at once for an empty list", function()
    local frames = frames_of("luapool.new():map(print, {}, { progress = true })")
    assert.matches("100%%  0/0 ", frames[#frames])
  end)

  it("ends its line when an item fails or the loop is left", function()
    for _, source in ipairs {
      "pcall(function() luapool.new():map(error, { 1 }, { progress = true }) end)",
      "for _ in luapool.new():imap(math.abs, { 1, 2 }, { progress = true }) do break end",
    } do
      assert.equal("after\n", select(2, frames_of(source .. " say('after')")))
    end
  end)

  it("is silent when stderr is a pipe, even if stdout is a terminal", function()
    assert.equal("after\n", command.on_terminal(command.line("", MAP) .. " 2>&1 >/dev/tty | cat").stdout)
    assert.same({ status = 0, stdout = "after\n", stderr = "" }, command.run("", MAP))
  end)
end)
