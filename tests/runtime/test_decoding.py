import pytest

from pohlang.errors import DataError
from pohlang.runtime.decoding import decode_text


def test_an_accent_far_into_a_file():
    text = "a,b\n" * 100_000 + "Zürich,5 €\n"
    assert decode_text(text.encode("cp1252"), None) == text


def test_a_named_encoding_wins():
    assert decode_text("Łódź".encode("cp1250"), "cp1250") == "Łódź"


@pytest.mark.parametrize(("encoding", "message"), [("utf-8", "line 2 is not"), ("klingon", "no encoding called")])
def test_a_wrong_encoding(encoding, message):
    with pytest.raises(DataError, match=message):
        decode_text("a\né".encode("cp1252"), encoding)


@pytest.mark.parametrize("padding_rows", [0, 20_000])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Москва Казань"),
        ("cp1251", "Львів Одеса"),
        ("cp1250", "Kraków Łódź Gdańsk"),
        ("cp1250", "Děčín Přerov"),
        ("cp1252", "Genève"),
        ("cp1252", "España"),
        ("cp1252", "£5 Tromsø"),
    ],
)
def test_windows_encodings_are_detected(encoding, words, padding_rows):
    text = "id,y\n" + "plain,1\n" * padding_rows + "".join(f"{word},2\n" for word in words.split())
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("first_line", ["Zürich", "\ufeffid", "東京"])
@pytest.mark.parametrize("padding_rows", [0, 600_000])
def test_invalid_byte_in_utf8_names_its_line(first_line, padding_rows):
    data = f"{first_line}\n".encode() + b"a\n" * padding_rows + b"\xe9a\n"
    with pytest.raises(DataError, match=f"line {padding_rows + 2} is not utf-8"):
        decode_text(data)
