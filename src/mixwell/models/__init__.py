"""Networks and backbones, and the trained `Classifier`: load, predict and export."""
