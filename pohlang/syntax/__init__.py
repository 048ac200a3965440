"""The parser: model text to statements with source spans. Independent of the data."""

from pohlang.syntax.nodes import SyntaxNode
from pohlang.syntax.parsed_model import ParsedModel, SourceDeclaration
from pohlang.syntax.parser import load, parse

__all__ = ["ParsedModel", "SourceDeclaration", "SyntaxNode", "load", "parse"]
