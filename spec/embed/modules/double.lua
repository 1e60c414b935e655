-- A module that is itself a function.
return function(number) return 2 * number end
