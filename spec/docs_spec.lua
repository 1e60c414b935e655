local lfs = require "lfs"
local support = require "spec.support"

local function list_pages()
  local pages = { "README.md" }
  for name in lfs.dir("docs") do
    if name:find("%.md$") then pages[#pages + 1] = "docs/" .. name end
  end
  table.sort(pages)
  return pages
end

-- Gives the page's fenced blocks, each { language, line, source }, and the text around them.
local function parse(path)
  local blocks, prose, open, number = {}, {}, nil, 0
  for line in io.lines(path) do
    number = number + 1
    local language = line:match("^%s*```(%S*)%s*$")
    if language and open then
      blocks[#blocks + 1], open = open, nil
    elseif language then
      open = { language = language, line = number, source = "" }
    elseif open then
      open.source = open.source .. line .. "\n"
    else
      prose[#prose + 1] = line
    end
  end
  assert(not open, path .. " has a block that never ends")
  return blocks, table.concat(prose, "\n")
end

local function compile(source)
  local folder <close> = support.folder()
  return support.shell(("%s -fsyntax-only -Werror -Iruntime/include %s"):format(
    os.getenv("LUAPOOL_CC"), support.quote(folder:write("block.c", source))))
end

local checks = { lua = { "runs", support.script }, c = { "compiles", compile } }

for _, page in ipairs(list_pages()) do
  describe(page, function()
    local blocks, prose = parse(page)

    for _, block in ipairs(blocks) do
      local check = checks[block.language]
      if check then
        it(("has a block at line %d that %s"):format(block.line, check[1]), function()
          local result = check[2](block.source)
          assert.equal(0, result.status, result.stderr)
        end)
      end
    end

    it("links only to files that exist", function()
      local missing = {}
      for target in prose:gsub("`[^`\n]*`", ""):gmatch("%]%(([^)#:]+)[)#]") do
        if not lfs.attributes((page:match("^.*/") or "") .. target) then missing[#missing + 1] = target end
      end
      assert.same({}, missing)
    end)
  end)
end
