"""Semantic analysis: resolves names, types and options against a schema, and reports all errors at once."""

from pohlang.check.checker import check_model
from pohlang.check.dependencies import find_columns_read, walk
from pohlang.check.scope import Schema
from pohlang.check.typed_ast import MAIN_TABLE, CheckedModel

__all__ = ["MAIN_TABLE", "CheckedModel", "Schema", "check_model", "find_columns_read", "walk"]
