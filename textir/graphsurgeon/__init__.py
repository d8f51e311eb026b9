"""What programs written for GraphSurgeon need beyond the IR."""
