"""Edits, one a file. Each takes a graph and options, and prints nothing."""
