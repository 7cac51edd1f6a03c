"""Keeps other people's text from running as a formula when a spreadsheet opens a CSV file."""

import re

# Spreadsheets skip leading blanks, and some read the full-width signs as the plain ones.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# A CSV file is often printed on a terminal, and Python before 3.11 cannot write a NUL into one.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def safe_cell(text: str) -> str:
    """Text for one cell. Pass numbers to the CSV writer as they are: -1 would get the quote too."""
    text = _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)
    return f"'{text}" if _FORMULA.match(text) else text
