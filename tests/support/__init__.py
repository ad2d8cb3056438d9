"""What the tests, the benchmarks and the demo share: generated models, and ways to run the programs."""
