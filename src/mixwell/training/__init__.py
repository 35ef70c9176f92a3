"""Train one run: its defaults and recipes, its optimizer, the training loop and the callbacks."""
