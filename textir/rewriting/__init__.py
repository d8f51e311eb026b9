"""Constant folding, patterns and rules, and the driver that applies them."""
