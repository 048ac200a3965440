"""Accounting zeros, currencies, ranks, booleans, durations and years in text files."""

import datetime

import pytest

from pohlang.errors import DataError

HOUR, MINUTE, SECOND = 1 / 24, 1 / 1440, 1 / 86_400


@pytest.fixture
def read_column(read_file):
    def read_column(texts, separator=",", **options):
        lines = [f'r{index}{separator}"{text}"' for index, text in enumerate(texts)]
        return read_file("\n".join([f"id{separator}x", *lines, ""]), "id x", **options)

    return read_column


@pytest.mark.parametrize(
    ("texts", "separator", "expected"),
    [
        ([" 2,000.00 ", " -   ", " 1,000.00 "], ",", [2000, 0, 1000]),
        ([" 20 ", " -   ", "-", ""], ",", [20, 0, None, None]),
        ([" 2,000 ", " - ", " 950 "], ",", [2000, 0, 950]),
        ([" -   ", " -   "], ",", [0, 0]),
        (["2.5", "-  "], ",", [2.5, 0]),
        ([" 5    ", " -    ", " 1234 "], "|", [5, None, 1234]),
        ([" 5", " -"], ",", [5, None]),
        ([" $ 5.00 ", " $ -   ", "$-", " $-   "], ",", [5, 0, 0, 0]),
        (["1.234,50 €", " -   € ", "– €"], ";", [1234.5, 0, 0]),
        (["100,-", "1.250,–", "12,50"], ";", [100, 1250, 12.5]),
        (["CHF 20.-", "CHF 1'200.--"], ";", [20, 1200]),
        (["$1,234", "$52,000", "$950"], ";", [1234, 52000, 950]),
        (["£1,234", "£2,345"], ";", [1234, 2345]),
        (["USD 1,234", "USD 2,345"], "\t", [1234, 2345]),
        (["1.234 €", "52.000 €", "950 €"], "\t", [1234, 52000, 950]),
        (["€1.500", "€2.300"], ",", [1500, 2300]),
        (["R$ 1.234", "R$ 5.000"], "|", [1234, 5000]),
        (["1,659 €", "1,709 €"], ";", [1.659, 1.709]),
        (["$3.499", "$3.579"], ",", [3.499, 3.579]),
        (["1.234", "52.000", "950"], ";", [1234, 52000, 950]),
        (["1,234", "52,000", "950"], "\t", [1234, 52000, 950]),
        (["1.234", "52.125", "950"], ",", [1.234, 52.125, 950]),
        (["1", "=2", "=2", "4"], ",", [1, 2, 2, 4]),
        (["1=", "1=", "= 3", "'=3"], ",", [1, 1, 3, 3]),
        (["1", "T2", "T2", "4", "T-5", "T-5"], ",", [1, 2, 2, 4, 5, 5]),
        (["True", "FALSE", "true", "", "NA"], ",", [1, 0, 1, None, None]),
        (["\uff11\uff12\uff0e\uff15", "3"], ",", [12.5, 3]),
        (["WAHR", "FALSCH"], ";", [1, 0]),
        (["TRUE", "0", "1"], ",", [1, 0, 1]),
    ],
)
def test_numbers(read_column, get_values, texts, separator, expected):
    assert get_values(read_column(texts, separator), "x") == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2:59:10", "24:56:18", "-0:00:30"], [10_750 * SECOND, 89_778 * SECOND, -30 * SECOND]),
        (["1 day, 6:00:00", "0 days 00:00:01.500000", "-1 days +23:00:00"], [1.25, 1.5 * SECOND, -HOUR]),
        (["3:00", "12:15", "30:00"], [3 * HOUR, 12.25 * HOUR, 1.25]),
        (["59:11", "1:02:03"], [3551 * SECOND, 3723 * SECOND]),
        (["1:23.45", "1:24"], [83.45 * SECOND, 84 * SECOND]),
        (["12:30 AM", "1:07 p.m."], [30 * MINUTE, 13 * HOUR + 7 * MINUTE]),
        (["1h 30m", "45 min", "50 min", "2h"], [90 * MINUTE, 45 * MINUTE, 50 * MINUTE, 2 * HOUR]),
        (["PT36H", "P1DT2H3M4S", "0"], [1.5, 93_784 * SECOND, 0]),
    ],
)
def test_durations_are_days(read_column, get_values, texts, expected):
    assert get_values(read_column(texts), "x") == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["0001-01-01T00:00:00Z", "0099-01-01T00:00:00Z"], {}, [1, 99]),
        (["23/04/0048"], {}, [48]),
        (["23/04/68", "23/04/99", "23/04/24"], {}, [1968, 1999, 2024]),
        (["23/04/48", "15/06/52", "30/01/05"], {"century": 1930}, [1948, 1952, 2005]),
        (["23-Apr-48", "15-Jun-52"], {"century": 2000}, [2048, 2052]),
    ],
)
def test_years(read_column, get_values, texts, options, expected):
    epoch = datetime.date(1970, 1, 1)
    assert [
        (epoch + datetime.timedelta(days)).year for days in get_values(read_column(texts, **options), "x")
    ] == expected


@pytest.mark.parametrize(
    ("texts", "separator", "line", "hint"),
    [
        ([" 5 ", " - "], ",", 3, 'missing "-"'),
        (["1.659 €", "1.709 €"], "\t", 2, "decimal"),
        (["€1,659", "€1,709"], ";", 2, "decimal"),
        (["950", "1.234", "52.000"], "\t", 3, "decimal"),
        (["950"] * 200 + ["52.000"], ",", 202, "decimal"),
        (["1,234", "52,000", "950"], ";", 2, "decimal"),
        (["30/01/80", "23/04/48", "15/06/52"], ",", 2, "century"),
        (["23 Apr 35"], ",", 2, "century"),
        (["4/23/25", "4/23/52", "4/23/60"], ",", 2, "century"),
        (["18:31", "22:07"], ",", 2, "durations ms"),
        (["2:59:10", "3:01:00", "DNF"], ",", 4, 'missing "DNF"'),
        (["10", "9", "?", "?", "?"], ",", 4, 'missing "?"'),
        (["10", "n.a.", "n.a.", "unknown"], ",", 3, 'missing "n.a."'),
        (["2025-01-01", ".", "."], ",", 3, 'missing "."'),
        ([*"12345", *["withheld"] * 20], ",", 7, 'missing "withheld"'),
    ],
)
def test_an_ambiguous_cell_is_an_error_that_names_the_option(read_column, texts, separator, line, hint):
    with pytest.raises(DataError) as error_info:
        read_column(texts, separator).get_column("x")
    assert error_info.value.span.line == line
    assert hint in error_info.value.hint


def test_options_resolve_ambiguities(read_column, get_values):
    assert get_values(read_column(["18:31"], durations="hm"), "x") == [1111 / 1440]
    assert get_values(read_column(["18:31"], durations="ms"), "x") == [1111 / 86_400]
    assert get_values(read_column([" 5 ", " -   ", " - "], missing=["-"]), "x") == [5, None, None]
    assert get_values(read_column(["10", "?", "?"], missing=["?"]), "x") == [10, None, None]


@pytest.mark.parametrize(
    "texts",
    [["T1", "T2", "T3", "5"], ["true", "false", "partly"], ["2d", "3d"], ["2:1", "0:0"], ["?", "?", "a", "b", "1"]],
)
def test_labels_stay_text(read_column, get_values, texts):
    assert get_values(read_column(texts), "x") == texts
