"""The Python API. It runs the stages in order, and imports each lazily."""
