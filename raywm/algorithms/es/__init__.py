"""Evolution strategies, on one task or on a family of them."""
