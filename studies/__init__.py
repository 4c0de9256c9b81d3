"""Whole jobs: the main analysis, model comparison, calibration and economics."""
