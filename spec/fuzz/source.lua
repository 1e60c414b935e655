-- Writes a Lua function as the choices direct. Gives a chunk that returns it, and the globals that it reads.
local DEEPEST = 12
local LITERALS = { "nil", "true", "false", "1", "-7", "0.5", "1 << 40", "1e100", "''", "'_G'", "'g1'", "{}", "..." }
local OPERATORS = { "+", "-", "*", "//", "%", "^", "..", "&", "<<", "==", "<", ">=", "and", "or" }

local function series(format, count, separator)
  local parts = {}
  for i = 1, count do parts[i] = format:format(i) end
  return table.concat(parts, separator)
end

-- Enough constants to push the next ones past each width of operand.
local PADDING = { series("%d.5", 5, ","), series("%d.5", 250, ","), series("'s%d'", 300, ",") }
local WIDEST_PADDING = series("%d.5", 1 << 17, ",")

return function(choices)
  local below, pick = choices.below, choices.pick
  local reads, depth, shadowed = {}, 0, false
  local upvalues = pick { 1, 2, 5, 60, 190 }
  local widest = below(256) == 0x57 and below(256) == 0x49
  local expression, block

  local function name() return "g" .. below(16) .. ("n"):rep(pick { 0, 0, 0, 37, 38, 39, 130 }) end

  local function variable() return below(2) == 0 and "l" .. below(3) or "u" .. below(upvalues) + 1 end

  local function global()
    local form = pick { "%s", "%s", "_G.%s", "_ENV.%s", "_ENV[%q]", "_G[%q]", "_ENV._G.%s", "(_G).%s" }
    local key = form:find("%%q") and below(2) == 1 and choices.bytes(below(4)) or name()
    if not shadowed and key ~= "_G" then reads[key] = true end
    return form:format(key)
  end

  local function lambda() return ("function(...) local l0, l1, l2 = ... %s end"):format(block()) end

  -- Fills each `$x` of a template. Where the nesting is too deep, or the input has run out, it is the first.
  local parts
  local function expand(templates)
    depth = depth + 1
    local text = (depth > DEEPEST and templates[1] or pick(templates)):gsub("%$(%a)", function(part)
      return parts[part]()
    end)
    depth = depth - 1
    return text
  end

  function expression()
    return expand {
      "$g", "$v", "$k", "($e $o $e)", "(not $e)", "(- $e)", "(#$e)", "($e).$n", "($e)[$e]", "$g($e, $e)", "$g:$n($e)",
      "$g.$n", "{ $e, $n = $e, [$e] = $e }", "$f", "($f)($e)", "$v.$n", "_G", "_ENV", "_G[$v]",
    }
  end

  function block()
    return expand {
      "", "$b $b", "$b $b $b", "$v = $e;", "$n = $e;", "_G.$n = $e;", "$n, $v, $g.$n = $e, $e;", "$g($e);",
      "do local l1 = $e; $b end", "if $e then $b else $b end", "while $e do $b break end", "repeat $b until $e;",
      "for l0 = 1, 2 do $b end", "for l0, l1 in $e do $b end", "do return $e, $e end", "do return $g($e) end",
      "do local c <close> = $g; $b end", "do local k <const> = 'g1'; l0 = k; $b end", "do goto out; $g(); ::out:: end",
      "do local _ENV = $e; $s end", "l0 = { $p };", "l0 = { $u };", "$l",
    }
  end

  local function shadowed_block()
    local outer = shadowed
    shadowed = true
    local text = block()
    shadowed = outer
    return text
  end

  parts = {
    b = block, e = expression, f = lambda, g = global, n = name, s = shadowed_block, v = variable,
    k = function() return "(" .. pick(LITERALS) .. ")" end,
    o = function() return pick(OPERATORS) end,
    p = function() return pick(PADDING) end,
    u = function() return series("u%d", upvalues, ",") end,
    l = function() return ("\n"):rep(pick { 1, 200 }) end,
  }

  local body = { widest and "l0 = {" .. WIDEST_PADDING .. "};" or "" }
  while choices.left() do body[#body + 1] = block() end
  return ("local %s return function(...) local l0, l1, l2 = ... %s end"):format(
    series("u%d", upvalues, ","), table.concat(body, " ")), reads
end
