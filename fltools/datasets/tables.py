"""Read the rows of a CSV file as any spreadsheet saves it, and write cells that stay text."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from fltools.checks import BadSetting

Row = tuple[int, list[str]]
_SAVE = 'In a spreadsheet, save it as "CSV UTF-8".'
_HEAD_BYTES = 10**6
# No Western word has four accents in a row, or a sign such as ³ inside it.
_GARBLED = re.compile(r"[^\0-\x7f\xa0]{4}|[A-Za-z][£¥¦³¹¼¾¿¯][a-z]")


def words(text: str) -> list[str]:
    """The letters and digits of a text, without case and accents."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in decomposed if not unicodedata.combining(c)))


def heading_key(heading: str) -> str:
    """One spelling for "Student ID", "student_id" and their like."""
    return "".join(words(heading))


def as_text(cell: str) -> str:
    """The cell with a quote before it, if a spreadsheet would take it for a formula."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(
        r"[-+][\d.]+", cell
    )
    return "'" * formula + cell


def encoding_of(path: Path, *, most_bytes: int) -> str:
    """Unicode or Windows-1252. No program can tell the other code pages apart by a few names."""
    try:
        if (size := path.stat().st_size) > most_bytes:
            raise BadSetting(
                f"{path} has {size / 1e6:,.0f} MB, and the limit is {most_bytes / 1e6:,.0f} MB. "
                "Check that it is the right file, or keep fewer rows."
            )
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise BadSetting(f"Cannot read {path} ({error.strerror}). Check the path.") from None
    lines = head.rpartition(b"\n")[0] if size > _HEAD_BYTES else head
    found = from_bytes(lines, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if (
        found is None
        or "\0" in str(found)
        or (found.encoding == "cp1252" and _GARBLED.search(str(found)))
    ):
        raise unreadable(path)
    return found.encoding.replace("utf_8", "utf_8_sig")


def unreadable(path: Path) -> BadSetting:
    """The error for bytes that are not text in an encoding that we read."""
    return BadSetting(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. {_SAVE}")


def not_valid(path: Path, cause: object) -> BadSetting:
    """The error for a file that cannot be split into cells."""
    return BadSetting(f"{path} is not valid CSV {cause}. Look for a stray quote. {_SAVE}")


def _split(lines: Iterable[str], delimiter: str, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def delimiter_of(path: Path, encoding: str) -> str:
    """The mark that parts most of the first rows."""
    with path.open(encoding=encoding, errors="replace") as file:
        lines = file.read(100_000).split("\n")

    def parts_most_rows(delimiter: str) -> bool:
        rows = [cells for _, cells in islice(_split(lines, delimiter, strict=False), 50)]
        return 2 * sum(len(cells) > 1 for cells in rows) > len(rows)

    # Commas come last, since the other kinds of file hold them in names and numbers.
    return next(filter(parts_most_rows, "\t;|"), ",")


def rows_of(path: Path, encoding: str, delimiter: str) -> Iterator[Row]:
    """Each row that is not blank, with its line number. Cells lose their outer spaces."""
    line = 0
    try:
        with path.open(encoding=encoding) as file:
            for line, cells in _split(file, delimiter, strict=True):
                yield line, cells
    except csv.Error as error:
        raise not_valid(path, f"after line {line} ({error})") from None
    except UnicodeError:
        raise unreadable(path) from None


def read_rows(path: Path, *, most_bytes: int) -> Iterator[Row]:
    """The rows of a file."""
    encoding = encoding_of(path, most_bytes=most_bytes)
    return rows_of(path, encoding, delimiter_of(path, encoding))
