"""The `#:` comments that hold what the standard syntax cannot say."""
