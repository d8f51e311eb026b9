"""From the IR to text."""
