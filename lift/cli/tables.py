"""Tables of numbers in text, read as spreadsheets, scripts and people write them."""

from __future__ import annotations

import csv
import io
import math
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lift.ir.errors import InputError, LiftWarning

Number = bool | int | float

_BOOLEANS = {"true": True, "false": False}
_SPECIAL = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_MISSING = {"na", "n/a", "null", "none"}
_GROUP_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _numeral(mark: str, grouping: str) -> re.Pattern[str]:
    """Numbers with this decimal mark, whose thousands may be set apart by `grouping` or spaces."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{grouping}{_GROUP_SPACES}][0-9]{{3}})+"
    return re.compile(rf"[-+]?(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?")


# For each decimal mark: what a number looks like, and how to respell it for Python.
_NOTATIONS = {
    ".": (_numeral(".", ","), str.maketrans("", "", "," + _GROUP_SPACES)),
    ",": (_numeral(",", "."), str.maketrans(",", ".", "." + _GROUP_SPACES)),
}

# In order of precedence: a comma separates cells only where it can't be a decimal mark.
_SEPARATORS = {";": re.compile(";"), "\t": re.compile(r"[^,\s] *\t"), ",": re.compile(",")}


@dataclass(frozen=True)
class _Row:
    """The cells of one line, less any empty ones at its end."""

    file: str
    line: int
    cells: list[str]

    def error(self, message: str, hint: str) -> InputError:
        return InputError(f"{self.file}:{self.line}: {message}", hint=hint)

    def warn(self, message: str) -> None:
        warnings.warn(f"{self.file}:{self.line}: {message}", LiftWarning, stacklevel=2)


def parse_number(text: str, mark: str = ".") -> Number | None:
    """The number or Boolean that `text` spells with this decimal mark, if any."""
    text = text.replace("\N{MINUS SIGN}", "-")
    pattern, respelling = _NOTATIONS[mark]
    if pattern.fullmatch(text):
        plain = text.translate(respelling)
        if _INTEGER.fullmatch(plain):
            return int(plain)
        return float(plain) if math.isfinite(float(plain)) else None
    return float(text) if _SPECIAL.fullmatch(text) else _BOOLEANS.get(text.lower())


def parse_table(text: str, file: str) -> NDArray[Any]:
    """The matrix in `text`, below any titles and header. Messages call it `file`."""
    lines = [_without_comment(line) for line in io.StringIO(text, newline=None)]
    separator = _separator(lines)
    rows = _split(lines, separator, file)
    headings = list(takewhile(_is_heading, rows))
    body = rows[len(headings) :]
    if not body:
        raise InputError(f"{file} holds no numbers", hint="Write one row of numbers on each line.")
    # Spaces also separate the words of one name, so such a header says nothing about columns.
    header = headings[-1] if headings and separator != " " else None
    _check_header(header, body)
    body = _rectangle(body)
    if separator == ",":
        _check_commas_separate(header, body)
    mark = _decimal_mark(body, separator)
    table = _array([[_cell(row, cell, mark) for cell in row.cells] for row in body], body)
    if not headings:
        _warn_of_numbered_columns(body[0], table)
    if table.shape[1] == 1:
        _warn_of_gaps(headings[-1:] + body)
    return table


def fit_rank(table: NDArray[Any], rank: int | None) -> NDArray[Any]:
    """`table` as the scalar or vector that an input of this rank needs, where it can be one.

    Text can't tell a vector from a matrix of one row or column. For an untyped input, whose rank
    is None, it is a vector. A table that doesn't fit is left for the type check to report.
    """
    if rank == 0 and table.size == 1:
        return table.reshape(())
    if rank in (1, None) and 1 in table.shape:
        return table.reshape(-1)
    return table


def format_table(array: NDArray[Any], separator: str) -> str:
    """A scalar, a vector (as a column) or a matrix, in the fewest digits that read back exactly."""
    rows = array if array.ndim == 2 else array.reshape(-1, 1)
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def _without_comment(line: str) -> str:
    """A comment starts at a `#` that isn't a spreadsheet's error value, such as `#DIV/0!`."""
    return re.sub(r"(^|\s)#(?!N/A|[A-Z/0]+[!?]|##+\s*([,;]|$)).*", "", line)


def _separator(lines: list[str]) -> str:
    """The separator of the lines of numbers; a title may hold any punctuation."""
    unquoted = [re.sub(r'"[^"]*"', "0", line).strip() for line in lines]
    numeric = [line for line in unquoted if not _is_name(line)]
    sample = "\n".join(numeric if any(numeric) else unquoted)
    return next((each for each, sign in _SEPARATORS.items() if sign.search(sample)), " ")


def _split(lines: list[str], separator: str, file: str) -> list[_Row]:
    """The rows that aren't empty."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(_Row(file, reader.line_num, cells))
    except csv.Error as error:
        raise InputError(
            f"{file}:{reader.line_num}: {error}", hint="Look for a quote that is never closed."
        ) from error
    return rows


def _is_name(text: str) -> bool:
    """Whether `text` starts with a word, and so is no number, however badly typed."""
    word = re.match(r"[\[(_]*([^\W\d_][\w/]*)", text)
    return word is not None and word[1].lower() not in _MISSING and parse_number(word[1]) is None


def _is_heading(row: _Row) -> bool:
    """Whether the row has a name and no number: a flawed first row of data is never dropped."""
    has_number = any(parse_number(c, mark) is not None for c in row.cells for mark in _NOTATIONS)
    return any(map(_is_name, row.cells)) and not has_number


def _check_header(header: _Row | None, body: list[_Row]) -> None:
    """Refuse a header that shows a column to be missing, or to hold row numbers."""
    if header is None:
        return
    first = body[0]
    if not header.cells[0] and first.cells[0]:
        raise header.error(
            "the first column has no name, so it may number the rows",
            "Name the column if it is data, or else remove it (in pandas, index=False).",
        )
    if len(header.cells) > max(len(row.cells) for row in body):
        raise header.error(
            f"the column {header.cells[-1]!r} has no values", "Fill the column or remove it."
        )


def _rectangle(body: list[_Row]) -> list[_Row]:
    """The rows, which must be of one length, less any empty columns to their left."""
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in body)
    first, *others = rows = [_Row(row.file, row.line, row.cells[margin:]) for row in body]
    for row in others:
        if len(row.cells) != len(first.cells):
            raise row.error(
                f"the row that ends in {_quoted(row.cells[-1])} has length {len(row.cells)}, "
                f"but the one on line {first.line} has length {len(first.cells)}",
                "Fill in missing values, remove notes and totals, and write 1.5 rather than 1,5.",
            )
    return rows


def _check_commas_separate(header: _Row | None, body: list[_Row]) -> None:
    """Refuse two columns of digits that show signs of being one column with decimal commas."""
    if not all(re.fullmatch(r"[-+]?[0-9]+,[0-9]+", ",".join(row.cells)) for row in body):
        return
    one_name = header is not None and len(header.cells) == 1
    for row in body:
        if len(row.cells) == 2 and (one_name or re.match("0[0-9]", row.cells[1])):
            raise row.error(
                f"{','.join(row.cells)!r} may be two numbers, or one with a decimal comma",
                "Write decimal points for one column, or separate two columns with semicolons.",
            )


def _decimal_mark(body: list[_Row], separator: str) -> str:
    """The file's decimal mark: that of the first cell which can be read in only one way."""
    # Spreadsheets write semicolons just where the comma is the decimal mark.
    usual = "," if separator == ";" else "."
    doubt = None
    for row in body:
        for cell in row.cells:
            if "." not in cell and "," not in cell:
                continue
            marks = [mark for mark in _NOTATIONS if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
            if marks and usual not in cell and doubt is None:
                doubt = row.error(
                    f"{cell!r} may be {parse_number(cell, '.')} or {parse_number(cell, ',')}",
                    "Save the numbers with no thousands separator, or with a fourth decimal.",
                )
    if doubt:
        raise doubt
    return usual


def _cell(row: _Row, cell: str, mark: str) -> Number:
    number = parse_number(cell, mark)
    if number is not None:
        return number
    if not cell:
        raise row.error(
            f"column {row.cells.index(cell) + 1} is empty", "Fill it in; nan marks a missing value."
        )
    if any(parse_number(cell, other) is not None for other in _NOTATIONS):
        raise row.error(
            f"{_quoted(cell)} doesn't use {mark!r} as its decimal mark, as other cells do",
            "Use one decimal mark throughout.",
        )
    raise row.error(
        f"{_quoted(cell)} in column {row.cells.index(cell) + 1} is not a number",
        "Write plain numbers such as -1.5e3, with no labels or units; nan marks a missing value.",
    )


def _array(numbers: list[list[Number]], body: list[_Row]) -> NDArray[Any]:
    """The numbers as Booleans, exact integers or floats: the first of these that holds them all."""
    flat = [number for row in numbers for number in row]
    kinds = set(map(type, flat))
    if kinds == {bool} or float in kinds:
        return np.array(numbers, dtype=np.float64 if float in kinds else np.bool_)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(flat) and max(flat) <= np.iinfo(dtype).max:
            return np.array(numbers, dtype=dtype)
    largest = max(flat, key=abs)
    raise body[flat.index(largest) // len(numbers[0])].error(
        f"{_quoted(str(largest))} doesn't fit a table of 64-bit integers",
        "Add .0 to it to read the table as floats.",
    )


def _warn_of_numbered_columns(first: _Row, table: NDArray[Any]) -> None:
    """pandas heads unnamed columns 0, 1, 2, which stands out only above a table of floats."""
    numbered = first.cells == [str(column) for column in range(len(first.cells))]
    if numbered and len(first.cells) > 1 and table.dtype == np.float64:
        first.warn("the row 0, 1, ... is read as data. If it is a header, remove it.")


def _warn_of_gaps(column: list[_Row]) -> None:
    """In a single column an empty row may be a missing value, unless every row has one after it."""
    after_gaps = [row for above, row in pairwise(column) if row.line > above.line + 1]
    if 0 < len(after_gaps) < max(2, len(column) - 1):
        after_gaps[0].warn(
            "the line above has no value, and is skipped. If a value is missing, write nan."
        )


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")
