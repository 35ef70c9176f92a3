"""Settings, networks, the loop, run folders and comparisons."""
