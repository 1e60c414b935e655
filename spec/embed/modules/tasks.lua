-- What the C tests call by name.
local tasks = {}

function tasks.evaluate(source) return assert(load(source, "=source"))() end

function tasks.echo(...) return ... end

return tasks
