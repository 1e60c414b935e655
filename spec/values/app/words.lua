-- Private values that could never be copied.
local lpeg = require "lpeg"

local word = lpeg.C(lpeg.R "az" ^ 1)
local list = lpeg.Ct(word * (" " * word) ^ 0)

local words = { word = word }

function words.split(text) return list:match(text) end

function words.splitter(text)
  return function() return list:match(text) end
end

return words
