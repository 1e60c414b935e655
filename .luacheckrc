std = "lua54"
max_line_length = 120
exclude_files = { "build", ".tools" }

files["spec"] = { std = "+busted" }

-- Definitions for editors: their functions have no bodies.
files["lua/luapool/types.lua"] = { unused = false, unused_args = false }
files["lua/luapool/core.lua"] = { unused = false, unused_args = false }
