-- Plain data.
return { depth = 1, paths = { "a" } }
