"""Quantised weights: how operators store them, what they stand for, and where they came from."""
