"""Reading the source text: its syntax, and the standard nodes that each construct stands for."""
