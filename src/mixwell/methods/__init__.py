"""What a training step does under each method, and `Objective`, which runs one."""
