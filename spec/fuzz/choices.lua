-- Reads a fuzzer's input as a series of choices. Once it is used up, each choice is the first.
return function(input)
  local choices, position = {}, 0

  function choices.left() return position < #input end

  -- From 0 to `limit` - 1, which is at most 255.
  function choices.below(limit)
    position = position + 1
    return (input:byte(position) or 0) % limit
  end

  function choices.pick(list) return list[choices.below(#list) + 1] end

  function choices.bytes(count)
    position = position + count
    local bytes = input:sub(position - count + 1, position)
    return bytes .. ("\0"):rep(count - #bytes)
  end

  return choices
end
