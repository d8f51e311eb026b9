"""Where a model's arithmetic, bytes and time go."""
