"""A dense, slow and simple reference implementation of the language's mathematics, independent of pohlang.

`description` holds a model and prints it as .poh text, `matrices` builds its matrices entry by entry, `objective`
states its problem over enumerated pairs, and `generate` draws random tables and models.
"""
