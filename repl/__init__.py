"""The open model, the commands that work on it, and the prompt."""
