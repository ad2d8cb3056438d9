"""`python -m ggufkit` runs the command."""

from _ggufkit_command import main

main()
