"""Measurements of ggufkit against llama.cpp, for `./dev bench`. docs/internals/benchmarks.md has the method."""
