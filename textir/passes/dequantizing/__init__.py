"""Returning quantised nodes to float: each is DQ, a float operator and Q, and pairs dissolve."""
