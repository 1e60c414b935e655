-- A module that is a function.
return function(n) return 2 * n end
