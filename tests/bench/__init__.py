"""Measurements of ggufkit against llama.cpp, for `./dev bench`. docs/benchmarks.md has the method."""
