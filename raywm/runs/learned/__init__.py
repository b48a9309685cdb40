"""A run's learned model as the user's tool: predictions, its file, and its dream as an environment."""
