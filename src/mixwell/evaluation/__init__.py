"""Corruptions, calibration, intervals, and the one path that scores a model."""
