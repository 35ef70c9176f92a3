"""Settings from files and recipes, the training loop, and a run from start to end."""
