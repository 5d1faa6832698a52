"""Escaping of file names and class names, for terminals and spreadsheets."""

import re

# C0 and C1 controls, line separators, bidirectional overrides and isolates, and surrogates. Other
# characters that fail `str.isprintable`, such as a no-break space, are common in file names.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNDECODABLE_BYTE_OFFSET = 0xDC00  # Of the "surrogateescape" error handler.
_FORMULA_PREFIXES = "=", "+", "-", "@"


def escape_unprintable(text: str) -> str:
    r"""Backslash-escape control characters and undecodable bytes, giving one line of valid UTF-8.

    >>> print(escape_unprintable("caf\udce9\x1b[2J\n.png"))
    caf\xe9\x1b[2J\n.png
    """

    def escape_character(match: re.Match[str]) -> str:
        byte = ord(match[0]) - _UNDECODABLE_BYTE_OFFSET
        return rf"\x{byte:02x}" if 0x80 <= byte <= 0xFF else ascii(match[0])[1:-1]

    return _UNPRINTABLE.sub(escape_character, text)


def escape_csv_cell(text: str) -> str:
    """Apply `escape_unprintable`, and prefix an apostrophe if a spreadsheet would evaluate it.

    >>> print(escape_csv_cell("=1+1.png"))
    '=1+1.png
    """
    text = escape_unprintable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
