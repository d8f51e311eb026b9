"""Models inside git: its drivers, and the review of commits."""
