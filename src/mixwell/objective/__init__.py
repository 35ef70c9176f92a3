"""Losses, dual normalisation, and one loss recipe for each method."""
