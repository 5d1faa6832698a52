import sys
import unicodedata

import pytest

from skbof._core.text import escape_csv_cell, escape_unprintable


def test_escaped_text_is_one_line_of_utf8_without_control_characters():
    escaped = escape_unprintable("".join(map(chr, range(sys.maxunicode + 1))))
    assert escaped.encode().decode().splitlines() == [escaped]
    assert "Cc" not in set(map(unicodedata.category, escaped))
    assert not {"RLO", "LRO", "RLI", "LRI"} & set(map(unicodedata.bidirectional, escaped))


@pytest.mark.parametrize("name", ["猫 é.png", "9.41\u202fAM.png", r"C:\images\a-b.png", ""])
def test_ordinary_names_are_unchanged(name):
    assert escape_unprintable(name) == escape_csv_cell(name) == name


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_formulas_are_prefixed(text):
    assert escape_csv_cell(text) == f"'{text}"
