"""The training step of each method, and `Objective`, which runs a method on a batch."""
