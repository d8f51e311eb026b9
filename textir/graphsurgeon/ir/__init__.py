"""The IR's classes, with GraphSurgeon's behaviour where the two differ."""
