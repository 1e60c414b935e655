-- Real work, repeated on one state. Each job leaves things open or changed, as careless code does.
local luapool = require "luapool"
local reset = require "spec.support.reset"
local support = require "spec.support"

local ROUNDS = support.sanitizer and 6 or 20

-- Each takes the round's number and a folder, and gives that number back the long way.
local jobs = {}

function jobs.cjson(n)
  local cjson, safe = require "cjson", require "cjson.safe"
  local record = cjson.decode(cjson.new().encode { n = n + 0.125, list = { 1, cjson.null }, text = ("x"):rep(2000) })
  assert(record.list[2] == cjson.null and not safe.decode("{"))
  local text = cjson.encode(record.n)
  cjson.encode_number_precision(1)
  cjson.encode_keep_buffer(n % 2 == 0)
  return tonumber(text) - 0.125
end

function jobs.lpeg(n)
  local lpeg, re = require "lpeg", require "re"
  local numbers = re.match(("%d+1+2"):format(n), "{| {%d+} ('+' {%d+})* |}")
  re.updatelocale()
  local sum = lpeg.Cf((lpeg.R "09" ^ 1 / tonumber * lpeg.P " " ^ -1) ^ 1, function(a, b) return a + b end)
  return sum:match(table.concat(numbers, " ")) - 3
end

function jobs.lfs(n, folder)
  local lfs = require "lfs"
  local path = ("%s/lfs%d"):format(folder, n)
  assert(lfs.mkdir(path))
  assert(io.open(path .. "/data", "w")):write(("x"):rep(n)):flush()
  assert(lfs.lock_dir(folder)) -- held until it is finalized
  for name in lfs.dir(path) do
    if name == "data" then return lfs.attributes(path .. "/data", "size") end
  end
end

function jobs.luasocket(n)
  local socket, mime, ltn12 = require "socket", require "mime", require "ltn12"
  local server = assert(socket.bind("127.0.0.1", 0))
  local client = assert(socket.connect("127.0.0.1", (select(2, server:getsockname()))))
  local peer = assert(server:accept())
  assert(ltn12.pump.all(ltn12.source.string(mime.b64(tostring(n)) .. "\n"), socket.sink("keep-open", client)))
  assert(socket.select({ peer }, nil, 60)[1])
  assert(not socket.protect(function() socket.try(nil, "refused") end)())
  return tonumber((mime.unb64(assert(peer:receive()))))
end

function jobs.luasql(n, folder)
  local connection = assert(require("luasql.sqlite3").sqlite3():connect(folder .. "/test.db"))
  assert(connection:execute("BEGIN EXCLUSIVE")) -- fails if an earlier task's connection still holds its lock
  assert(connection:execute("CREATE TABLE numbers (n INTEGER)"))
  assert(connection:execute(("INSERT INTO numbers VALUES (%d), (0)"):format(n)))
  local cursor = assert(connection:execute("SELECT n FROM numbers ORDER BY n DESC"))
  local found = cursor:fetch()
  assert(cursor:close() and connection:close())
  assert(require("luasql.sqlite3").sqlite3():connect(":memory:"))
  return tonumber(found)
end

function jobs.luv(n)
  local uv, received = require "luv", nil
  local server, client, peer = uv.new_tcp(), uv.new_tcp(), uv.new_tcp()
  assert(server:bind("127.0.0.1", 0))
  server:listen(1, function()
    server:accept(peer)
    peer:read_start(function(_, data)
      received = received or data
      uv.stop()
    end)
  end)
  client:connect("127.0.0.1", server:getsockname().port, function() client:write(string.char(n)) end)
  uv.new_timer():start(1, 1, function() end)
  uv.run()
  return received:byte()
end

function jobs.cqueues(n)
  local cqueues, socket, promise = require "cqueues", require "cqueues.socket", require "cqueues.promise"
  local loop, answer, left, right = cqueues.new(), promise.new(), socket.pair()
  loop:wrap(function() answer:set(true, right:read("*l")) end)
  loop:wrap(function()
    cqueues.sleep(0)
    left:write(n, "\n")
    left:flush()
    cqueues.sleep(3600)
  end)
  while answer:status() == "pending" do assert(loop:step(0.01)) end
  return tonumber(answer:get())
end

function jobs.penlight(n)
  local class, List, template = require "pl.class", require "pl.List", require "pl.template"
  require("pl.stringx").import()
  assert(not List.total and not _G.Stack)
  function List.total(list) return list:reduce("+") end
  class.Stack(List)
  local text = template.substitute("$(n), 0", { n = _G.Stack({ n, 1 }):total() })
  local parsed = require("pl.pretty").read("{" .. text:split(",")[1] .. "}")
  return require("pl.utils").string_lambda "|x| x - 1"(require("pl.tablex").deepcopy(parsed)[1])
end

function jobs.luassert(n)
  local check, stub = require "luassert", require "luassert.stub"
  local time = stub(os, "time", n)
  check.stub(time).was_not_called()
  return os.time()
end

local function load_libraries()
  for name in ("cjson re lfs socket mime luasql.sqlite3 luv cqueues.socket pl.List pl.template"):gmatch("%S+") do
    require(name)
  end
end

local names = {}
for name in pairs(jobs) do names[#names + 1] = name end
table.sort(names)

describe("repeated real work", function()
  local function repeat_job(name, options, prepare)
    local folder <close> = support.folder()
    local run <close>, builds = reset.counting_worker(options)
    local job = jobs[name]
    for round = 1, ROUNDS do
      assert.equal(round, run(function(...)
        if prepare then prepare(...) end
        return job(...)
      end, round, folder.path))
    end
    assert.equal(1, #builds)
  end

  for _, name in ipairs(names) do
    it("gives the right answers on one state: " .. name, function() repeat_job(name) end)

    it("does so when `init` has loaded the library: " .. name, function()
      repeat_job(name, { init = load_libraries })
    end)

    it("does so when some tasks load the library afresh, beside a stub: " .. name, function()
      repeat_job(name, {}, function(round) package.loaded.stub = round % 3 ~= 0 or nil end)
    end)
  end

  it("gives the right answers with every library in one task, on several workers", function()
    local folder <close> = support.folder()
    local pool <close> = luapool.fixed(2)
    local path, rounds = folder.path, {}
    for round = 1, ROUNDS do rounds[round] = round end
    assert.same(rounds, pool:map(function(round)
      local own = path .. "/" .. round
      assert(require("lfs").mkdir(own))
      for i = 1, #names do
        local name = names[(i + round) % #names + 1]
        assert(jobs[name](round, own) == round, name)
      end
      return round
    end, rounds))
  end)

  it("leaves no descriptor open", function()
    local folder <close> = support.folder()
    local run <close> = reset.worker()
    local function descriptors_after(round)
      for _, name in ipairs(names) do run(jobs[name], round, folder.path) end
      local count = 0
      for _ in require("lfs").dir("/dev/fd") do count = count + 1 end
      return count
    end
    local first = descriptors_after(1)
    for round = 2, 4 do assert.is_true(descriptors_after(round) <= first) end
  end)

  it("keeps a connection in a worker_local working through all of it", function()
    local folder <close> = support.folder()
    local run <close> = reset.worker()
    local database = luapool.worker_local(function()
      local connection = assert(require("luasql.sqlite3").sqlite3():connect(":memory:"))
      assert(connection:execute("CREATE TABLE jobs (name TEXT)"))
      return connection
    end, function(connection) connection:close() end)
    for count, name in ipairs(names) do
      run(jobs[name], count, folder.path)
      assert.equal(count, run(function()
        assert(database:get():execute(("INSERT INTO jobs VALUES ('%s')"):format(name)))
        return tonumber((database:get():execute("SELECT count(*) FROM jobs"):fetch()))
      end))
    end
  end)
end)
