"""Ask/tell searches over a flat parameter vector. Higher is better."""
