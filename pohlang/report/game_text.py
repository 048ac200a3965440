"""Renders an item's games in an explanation."""

from collections.abc import Iterator

from pohlang.explain.game_influences import GameRecord, InfluentialGame
from pohlang.report.elements import Element, HeadingElement, TableElement


def describe_record(record: GameRecord) -> str:
    if not record.wins + record.draws + record.losses:
        return "It has no games."
    return f"It won {record.wins:,}, drew {record.draws:,} and lost {record.losses:,}."


def _describe_game(game: InfluentialGame) -> str:
    verb = {"win": "beat", "draw": "drew with", "loss": "lost to"}[game.outcome]
    return f"{game.first} {verb} {game.second}"


def render_influential_games(record: GameRecord) -> Iterator[Element]:
    if record.influential:
        yield HeadingElement("The games that mattered most")
        yield "`adds` is the strength minus its value without that game, to first order and before any rule or bound."
        rows = [(_describe_game(game), game.line, game.probability, game.influence) for game in record.influential]
        yield TableElement(("game", "line", "probability", "adds"), rows, 3)
