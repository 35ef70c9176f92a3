"""Corruptions, calibration, intervals, and the evaluator through which every model is scored."""
