-- A module for the workloads whose task belongs to one.
local job = {}

---@param x integer
---@return integer
function job.increment(x) return x + 1 end

return job
