local support = require "spec.support"
local jobs = require "spec.support.jobs"

local contains, example, quote = jobs.contains, jobs.example, support.quote

local function succeeds(result)
  assert.same({ 0, "" }, { result.status, result.stderr })
  return result.stdout
end

local function fails(result, message)
  assert.equal(1, result.status)
  contains(result.stderr, message)
  assert.is_nil(result.stderr:find("traceback"))
end

-- Makes a folder whose name would trip a careless shell command. Gives the name.
local function awkward_folder(folder)
  local name = [[it's a "$folder"]]
  assert(os.execute("mkdir -p " .. quote(folder.path .. "/" .. name .. "/deeper")))
  return name
end

describe("examples/word_count.lua", function()
  it("counts the manual by default, from any working directory", function()
    local from_root = succeeds(example("word_count"))
    assert.matches("^ *%d+  the\n.*a sequential count agrees\n$", from_root)
    assert.equal(from_root, succeeds(support.shell("cd examples && " .. support.lua .. " word_count.lua")))
  end)

  it("copes with a BOM, CRLF, accents, typographic marks and awkward paths", function()
    local folder <close> = support.folder()
    local name = awkward_folder(folder)
    folder:write(name .. "/a b.txt", "\u{FEFF}Café café\r\nCAFÉ—don’t\r\n")
    folder:write(name .. "/deeper/new\nline", "“don't”\u{A0}'Мир' 42")
    folder:write(name .. "/.hidden", "unseen")
    assert.equal("      3  café\n      2  don't\n      1  мир\n"
      .. "6 words, 3 different, in 2 files; a sequential count agrees\n",
      succeeds(example("word_count", folder.path .. "/" .. name)))
  end)

  it("says which files it skipped", function()
    local folder <close> = support.folder()
    folder:write("good", "word")
    folder:write("latin1", "caf\xE9")
    local result = example("word_count", folder.path)
    contains(result.stderr, "latin1: not UTF-8 text")
    contains(result.stdout, "in 1 file;")
  end)

  it("says when the folder is missing or empty", function()
    local folder <close> = support.folder()
    fails(example("word_count", folder.path .. "/absent"), "there is no folder " .. folder.path .. "/absent")
    fails(example("word_count", folder.path), "there are no files")
  end)
end)

describe("examples/log_analysis.lua", function()
  it("sums up its sample", function()
    assert.equal(table.concat({
      "requests    5xx   mean ms    max ms  path",
      "       4      1     631.4    2004.0  /search",
      "       3      0      12.0      15.0  /",
      "       2      0      49.5      51.0  /login",
      "       1      0      31.0      31.0  /menu/café",
      "requests: 10, bad lines: 0\n",
    }, "\n"), succeeds(example("log_analysis")))
  end)

  it("reports each bad line with its number, and counts the rest", function()
    local folder <close> = support.folder()
    local lines = jobs.range(3000, function(i) return ('{"path":"/","status":200,"ms":%d}'):format(i % 2) end)
    lines[7], lines[8], lines[1500], lines[2001], lines[3000] = "", "null", '{"path":"/"}', "\xE9", '{"path":'
    local result = example("log_analysis", folder:write("log", "\u{FEFF}" .. table.concat(lines, "\r\n")))
    fails(result, "/log:8: not a JSON object\n")
    assert.matches('/log:1500: "status" must be a number\n.*/log:2001: not UTF%-8.*/log:3000: not JSON', result.stderr)
    contains(result.stdout, "requests: 2995, bad lines: 4")
  end)

  it("says why it cannot read a file", function()
    fails(example("log_analysis", "absent.jsonl"), "absent.jsonl: No such file")
    fails(example("log_analysis", "examples"), "examples: Is a directory")
  end)
end)

describe("examples/checksums.lua", function()
  local function sorted_lines(text)
    local lines = {}
    for line in text:gmatch("[^\n]+") do
      lines[#lines + 1] = line
    end
    table.sort(lines)
    return lines
  end

  local function agrees_with_sha256sum(output, path)
    local expected = succeeds(support.shell("find " .. quote(path) .. " -type f -exec sha256sum {} +"))
    assert.same(sorted_lines(expected), sorted_lines(output))
  end

  it("agrees with sha256sum on the examples", function()
    agrees_with_sha256sum(succeeds(example("checksums")), "examples")
  end)

  it("agrees with it at the edges of a block and a read, on awkward names, and beside a loop of links", function()
    local folder <close> = support.folder()
    local name = awkward_folder(folder)
    math.randomseed(3)
    for _, size in ipairs { 0, 1, 55, 56, 63, 64, 65, 119, 120, 65535, 65536, 65537 } do
      folder:write(name .. "/deeper/" .. size,
        table.concat(jobs.range(size, function() return string.char(math.random(0, 255)) end)))
    end
    folder:write("back\\slash and new\nline é", "text\r\n")
    assert(os.execute("ln -s . " .. quote(folder.path .. "/loop")))
    agrees_with_sha256sum(succeeds(example("checksums", folder.path)), folder.path)
  end)

  it("says when the folder is missing", function() fails(example("checksums", "absent"), "cannot open absent") end)
end)

describe("examples/pipeline.lua", function()
  it("masks the addresses in its sample", function()
    local output = succeeds(example("pipeline"))
    contains(output, '"client":"<host-2>","path":"/login","status":200,"ms":51,"user":"<user-1>"}\n')
    assert.equal(10, select(2, output:gsub("<host%-%d>", "")))
  end)

  it("keeps the order of many more lines than its channels hold, and folds runs", function()
    local folder <close> = support.folder()
    local numbers = table.concat(jobs.range(5000), "\n") .. "\n"
    local path = folder:write("log", "\u{FEFF}from 192.0.2.1\r\nfrom 192.0.2.1\n" .. numbers .. "zoë@example.org.")
    assert.equal("from <host-1> (2 times)\n" .. numbers .. "<user-1>.\n", succeeds(example("pipeline", path)))
  end)

  it("stops reading an endless input when its output goes away", function()
    local result = support.shell("seq inf | " .. support.lua .. " examples/pipeline.lua /dev/stdin | head -n 2")
    assert.same({ 0, "1\n2\n" }, { result.status, result.stdout })
  end)

  it("ends every stage when the first or the last fails", function()
    fails(example("pipeline", "absent.log"), "absent.log: No such file")
    fails(support.shell("seq inf 2>&- | " .. support.lua .. " examples/pipeline.lua /dev/stdin >/dev/full"),
      "cannot write")
  end)
end)

describe("examples/mandelbrot.lua", function()
  it("draws an image that is its own reflection, and black over the area of the set", function()
    local folder <close> = support.folder()
    local path = folder.path .. "/set.ppm"
    contains(succeeds(example("mandelbrot", path, "180")), "180 by 120")
    local pixels = support.read(path):match("^P6\n180 120\n255\n(.*)$")
    assert.equal(180 * 120 * 3, #pixels)
    local function row(number) return pixels:sub((number - 1) * 540 + 1, number * 540) end
    for number = 1, 60 do
      assert.is_true(row(number) == row(121 - number))
    end
    local black = select(2, pixels:gsub("\0\0\0", ""))
    assert.near(1.507, black * (3.6 / 180) ^ 2, 0.05)
  end)

  it("refuses a bad width or path", function()
    fails(example("mandelbrot", "unused.ppm", "wide"), "the width must be")
    fails(example("mandelbrot", "absent/set.ppm"), "absent/set.ppm: No such file")
  end)
end)

describe("the busted recipe in docs/recipes.md", function()
  it("passes under busted", function()
    local folder <close> = support.folder()
    folder:write("age_spec.lua", support.read("docs/recipes.md"):match("`busted age_spec.lua`.-```text\n(.-)```"))
    local command = ('cd %s && %s "$(command -v busted)" age_spec.lua'):format(quote(folder.path), support.lua)
    contains(succeeds(support.shell(command)), "3 successes / 0 failures / 0 errors")
  end)
end)
