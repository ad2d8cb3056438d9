# Built here for the compiler's warnings and the linter. The tests build it as a user would.
executable('set_name', 'set_name.c', dependencies: internal_dep)
