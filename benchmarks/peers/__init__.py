"""Other libraries, each set up as its makers recommend. `benchmarks.time_to_score` runs them."""
