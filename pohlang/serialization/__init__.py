"""The `.pohfit` format: codecs between a fitted model and plain data, and the archive that stores that data.

The keys of a released format never change: see docs/saved-fits.md.
"""
