from pathlib import Path

from pygments.token import Comment, Keyword, Name, Number, String

from pohlang.syntax.highlight import PohLexer


def test_a_word_is_highlighted_by_its_position():
    text = 'table "#.csv"\nfit rank to weight\n  weight 2 # why\n'
    highlighted = [(style, value) for style, value in PohLexer().get_tokens(text) if value.strip()]
    assert highlighted == [
        (Keyword, "table"),
        (String, '"#.csv"'),
        (Keyword, "fit"),
        (Name, "rank"),
        (Keyword, "to"),
        (Name, "weight"),
        (Keyword, "weight"),
        (Number, "2"),
        (Comment.Single, "# why"),
    ]


def test_invalid_text_is_preserved():
    text = Path(__file__).with_name("messages.txt").read_text(encoding="utf-8") + "a –> “b”\r\n# end"
    assert "".join(value for _, _, value in PohLexer().get_tokens_unprocessed(text)) == text
