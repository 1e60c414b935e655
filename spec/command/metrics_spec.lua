local command = require "spec.support.command"
local support = require "spec.support"

-- Runs the source in a process of its own, since metrics cover every pool. promtool must accept the text.
local function metrics_after(source)
  local folder <close> = support.folder()
  local result = command.run("", source .. " io.write(luapool.metrics()) os.exit()")
  command.contains(result.stdout, "# TYPE luapool_workers gauge\n")
  local verdict = support.shell("promtool check metrics < " .. support.quote(folder:write("metrics", result.stdout)))
  assert.same({ status = 0, stdout = "", stderr = "" }, verdict)
  local samples = {}
  for series, value in result.stdout:gmatch("\nluapool_([^\n]*) ([^ \n]+)%f[\n]") do
    assert.is_nil(samples[series], series)
    samples[series] = assert(tonumber(value))
  end
  return samples, result.stdout
end

describe("luapool.metrics", function()
  it("has no samples when no pool is live", function()
    assert.same({}, (metrics_after("local pool = luapool.new() pool:close()")))
  end)

  it("gives a pool's gauges, counts and timings", function()
    local samples = metrics_after([[local pool, started = luapool.single { name = "p" }, luapool.channel()
      for _ = 1, 3 do pool:submit(luapool.sleep, 0.01):get() end
      pool:submit(error):try()
      pool:submit({ delay = 1000 }, print):cancel()
      pool:execute({ delay = 1000 }, print)
      pool:execute(function() started:send(true) luapool.sleep(1000) end)
      started:receive()
      pool:execute(print) pool:execute(print)]])
    for name, value in pairs {
      workers = 1, active_workers = 1, largest_workers = 1, max_workers = 1, stuck_workers = 0, queued_tasks = 2,
      scheduled_tasks = 1, tasks_submitted_total = 9,
    } do
      assert.equal(value, samples[name .. '{pool="p"}'], name)
    end
    for status, value in pairs { done = 3, failed = 1, cancelled = 1, rejected = 0, expired = 0 } do
      assert.equal(value, samples[('tasks_total{pool="p",status="%s"}'):format(status)], status)
    end
    local median = samples['run_seconds{pool="p",quantile="0.5"}']
    local longest = samples['run_seconds{pool="p",quantile="1"}']
    assert.is_true(0.009 <= median and median <= longest)
  end)

  it("escapes odd names", function()
    local samples = metrics_after([[keep = {}
      for i, name in ipairs { 'a"b\\c\nd', "é {x=1}, #", "\27[m\255", "%s" } do
        keep[i] = luapool.new { name = name }
      end]])
    for _, label in ipairs { [[a\"b\\c\nd]], "é {x=1}, #", "\u{FFFD}[m\u{FFFD}", "%s" } do
      assert.equal(0, samples['workers{pool="' .. label .. '"}'], label)
    end
  end)

  it("tells apart pools whose names are the same, or become so", function()
    local samples = metrics_after([[keep = {}
      for i, name in ipairs { "twin", "twin", "\254", "\255" } do keep[i] = luapool.fixed(i, { name = name }) end]])
    for id, label in ipairs { "twin", "twin", "\u{FFFD}", "\u{FFFD}" } do
      assert.equal(id, samples[('max_workers{pool="%s",id="%d"}'):format(label, id)])
    end
  end)

  it("covers the whole process when a task calls it", function()
    local result = command.run("", [[local other = luapool.fixed(5, { name = "other" })
      io.write(luapool.single():submit(function() return luapool.metrics() end):get())]])
    command.contains(result.stdout, 'luapool_max_workers{pool="other"} 5\n')
  end)

  it("has only families that the manual lists", function()
    local _, text = metrics_after("keep = luapool.new()")
    local manual = support.read("docs/metrics.md")
    for name in text:gmatch("# TYPE (%S+)") do command.contains(manual, "`" .. name .. "`") end
  end)
end)
