"""Size limits of a model. docs/language.md lists them."""

MAX_CHARACTERS = 1_000_000
MAX_STATEMENTS = 5_000
MAX_NESTING = 40  # nested parentheses, unary operators and calls
MAX_EXPRESSION_DEPTH = 100  # counted through lets and params
MAX_ERROR_COUNT = 100  # reported in one pass
