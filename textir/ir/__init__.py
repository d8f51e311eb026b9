"""The surgery IR. It knows no text, file or terminal."""
