"""The augmentations. Each module has a plan, a function that applies the plan, and a transform that draws it."""
