"""The methods. Each file holds a plan, the function that applies it, and the transform that draws it."""
