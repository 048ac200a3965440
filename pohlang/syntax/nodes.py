"""The syntax tree."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pohlang.errors import Span

NAME_KINDS = ("name", "backticked")


class SyntaxNode(NamedTuple):
    """A statement or one of its subtrees.

    `kind` is either a rule of grammars/poh.lark, with `children` and `options`, or one of the leaves `name`,
    `backticked`, `pattern`, `string`, `number` and `sign`, whose `text` excludes the quotes.
    """

    kind: str
    span: Span
    text: str
    children: tuple[SyntaxNode, ...]
    options: Mapping[str, SyntaxNode]

    def get_option(self, name: str) -> SyntaxNode | None:
        """Return the value of the single-valued option `name`, or None if it is absent."""
        return self.options[name].children[0] if name in self.options else None

    def get_option_values(self, name: str) -> tuple[SyntaxNode, ...]:
        """Return the values of the multi-valued option `name`."""
        return self.options[name].children if name in self.options else ()

    def walk(self) -> Iterator[SyntaxNode]:
        """Yield this node and its descendants in pre-order."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += [*node.children, *node.options.values()][::-1]
