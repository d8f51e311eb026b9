"""Flat graph ⇄ source text and map."""
