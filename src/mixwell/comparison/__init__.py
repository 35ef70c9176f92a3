"""Which runs to make, and the verdict on them."""
