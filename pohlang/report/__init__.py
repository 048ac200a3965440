"""Presents results as document elements, rendered as terminal text or as HTML."""
