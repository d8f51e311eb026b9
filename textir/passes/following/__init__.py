"""`dims`: finding and repairing the constants that hold an input's old size."""
