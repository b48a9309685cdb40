"""The episode loop, the jobs that call it, and the pool that runs them."""
