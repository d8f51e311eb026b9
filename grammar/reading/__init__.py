"""From text to the IR."""
