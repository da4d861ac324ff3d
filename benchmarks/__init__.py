"""Speed, as ratios beside peers in one run. docs/benchmarks.md has the method."""
