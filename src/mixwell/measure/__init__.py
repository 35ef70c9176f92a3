"""Corruptions, calibration and evaluation."""
