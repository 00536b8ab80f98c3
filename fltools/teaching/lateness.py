"""Which of two files of one student is the later, as far as their names say."""

import re
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

from dateutil import parser

from fltools.datasets.tables import words
from fltools.teaching.platforms import readings

# Brightspace writes "Jan 30, 2027 926 PM", and other settings give "30 January, 2027 21_26".
_CLOCK = re.compile(r"(\d{4})\s+(\d{1,2})[:_.h]?(\d\d)(?=\s*([ap]\.?m\.?)?$)", re.I)
_DATE = re.compile(r"(?<!\d)20\d\d-\d\d-\d\d([-_ T]\d\d(\D?\d\d){1,2})?")
_VERSION = re.compile(
    r"([ _-]*(v|ver|version|attempt|try|rev)[ _.-]?\d+|\s*\(\d+\)|[-_ .][1-9]\d?)*$", re.I
)
_LABEL = re.compile(r"(?<![^\W_])(v|ver|version|attempt)[ _.-]?(\d+)", re.I)
_LATE = {"late", "resubmission", "resubmissions", "resubmit", "resubmitted"}


def _order(first: Any, second: Any) -> int:
    """1 if the first is the greater, -1 if the second is, and 0 if they are equal or unknown."""
    if first is None or second is None:
        return 0
    return int(first > second) - int(first < second)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _time(path: str) -> datetime | None:
    text = next((fields["time"] for fields in readings(path) if "time" in fields), "")
    try:
        if _DATE.match(text):
            digits = re.sub(r"\D", "", text).ljust(14, "0")
            return datetime.strptime(digits, "%Y%m%d%H%M%S")
        if re.search(r"[^\W\d]{3}", text):  # Without a month's name, day and month may be swapped.
            return parser.parse(_CLOCK.sub(r"\1 \2:\3", text), ignoretz=True)
    except (ValueError, OverflowError):
        pass
    return None


def _upload(path: str) -> tuple[bool, int] | None:
    """Canvas marks a late file, and numbers all files as they are uploaded."""
    found = readings(path)
    if found and found[0]["platform"] == "canvas":
        return bool(found[0]["late"]), int(found[0]["number"])
    return None


def by_platform(first: str, second: str) -> int:
    """1 if a platform says that the first path is the later, -1 if the second, and else 0."""
    times = _time(first), _time(second)
    return _order(*times) if all(times) else _order(_upload(first), _upload(second))


def _date(path: str) -> str | None:
    found = _DATE.search(path)
    return re.sub(r"\D", "", found[0]) if found else None


def _version(path: str) -> tuple[list[str], list[int]]:
    """A file's name without its version, and the version's numbers."""
    stem = PurePosixPath(path).stem
    base = _VERSION.sub("", stem, count=1)
    return words(base), _numbers(stem[len(base) :])


def _label(path: str) -> int | None:
    """The number after a word such as "version", wherever in the path."""
    found = _LABEL.findall(path)
    return int(found[-1][1]) if found else None


def by_name(first: str, second: str) -> int:
    """The same by a platform or, failing that, by a date, a version or a word such as "late"."""
    (base, version), (other_base, other_version) = _version(first), _version(second)
    is_late = [bool(_LATE.intersection(words(path))) for path in (first, second)]
    return (
        by_platform(first, second)
        or _order(_date(first), _date(second))
        or _order(*is_late)
        or (_order(version, other_version) if base == other_base else 0)
        or _order(_label(first), _label(second))
    )
