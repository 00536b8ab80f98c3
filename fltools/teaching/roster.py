"""Read a class list, as it was typed or as a learning platform exports it."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from fltools.checks import BadSetting
from fltools.datasets.tables import heading_key, read_rows, words

# Headings, without case, accents and punctuation. Among ids, an earlier one is preferred.
_EMAILS = ("email", "emailaddress", "emailadresse")
_IDS = (
    "studentid", "studentnumber", "studentno", "idnumber", "sisuserid", "orgdefinedid",
    "matriculationnumber", "matrikelnummer", "id", "userid", "username", "sisloginid", "login",
    "identifier", *_EMAILS, "sid", "netid",
)  # fmt: skip
_FULL = ("name", "fullname", "studentname", "student", "vollstandigername")
_FIRST = ("firstname", "givenname", "forename", "first", "vorname", "prenom")
_LAST = ("lastname", "surname", "familyname", "last", "nachname", "nom")
_PARTICIPANT = re.compile(r"^(Participante?\s|Teilnehmer/in\s?)(?=\d+$)")
Row = dict[str, str]


@dataclass(frozen=True)
class Student:
    """One row of the roster. ``aliases`` holds all its ids, by which a file may be named."""

    id: str
    name: str
    aliases: tuple[str, ...] = ()
    first_name: str = ""
    last_name: str = ""
    email: str = ""


def _first_of(row: Row, headings: tuple[str, ...]) -> str:
    return next((" ".join(row[heading].split()) for heading in headings if row.get(heading)), "")


def _ids(row: Row, headings: list[str]) -> list[str]:
    """The row's ids, best first. Brightspace puts a # before them."""
    cells = [unicodedata.normalize("NFC", row.get(h, "")).removeprefix("#") for h in headings]
    # Moodle numbers its participants anew for each assignment, so any other id is better.
    cells.sort(key=lambda cell: bool(_PARTICIPANT.match(cell)))
    return [_PARTICIPANT.sub("", cell) for cell in cells if cell]


def _student(row: Row, own: list[str], others: list[str]) -> Student:
    first, last = _first_of(row, _FIRST), _first_of(row, _LAST + _FULL)
    name = f"{first} {last}".strip()
    if not first and "," in last:
        last, _, first = last.partition(",")
    elif not first and not _first_of(row, _LAST):
        first, _, last = last.rpartition(" ")
    best, aliases = next(iter(_ids(row, own)), ""), tuple(_ids(row, own + others))
    return Student(best, name, aliases, first.strip(), last.strip(), _first_of(row, _EMAILS))


def _is_nobody(student: Student, row: Row, *, at_the_top: bool) -> bool:
    """Canvas has rows such as "Manual Posting" below its headings, and a student of its own."""
    is_canvas = "id" in row and not row.keys().isdisjoint({"sisuserid", "sisloginid", "section"})
    if not student.aliases:
        return at_the_top and (is_canvas or student.name in ("", "Points Possible"))
    is_test = sorted(words(student.name)) == ["student", "test"]
    return is_canvas and is_test and not row.get("sisuserid")


def _problem(student: Student, taken: dict[str, int]) -> str:
    if not student.id:
        return "the id is empty. Fill it in, delete the row, or pass another --id-column"
    if re.fullmatch(r"\d[.,]\d+E\+\d+", student.id):
        return f"a spreadsheet has rounded the id to {student.id}. Format the column as text"
    if not re.fullmatch(r"\w([\w.@+'’-]{0,98}\w)?", student.id):
        return (
            f"the id {student.id!r} cannot name a folder. Use at most 100 letters and digits, "
            "with . _ - + ' or @ between them"
        )
    if earlier := taken.get(student.id.casefold()):
        return f"the id {student.id!r} is on line {earlier} too. Keep one row for each student"
    return ""


def read_roster(path: Path, *, id_column: str | None = None) -> list[Student]:
    """The students below the first row that has a heading for ids."""
    rows = read_rows(path, most_bytes=10**7)
    wanted = (heading_key(id_column),) if id_column else _IDS
    headings = next(
        (keys for _, row in rows if set(keys := list(map(heading_key, row))) & {*wanted}), []
    )
    own = [heading for heading in wanted if heading in headings]
    if not own:
        raise BadSetting(
            f"{path} has no column headed {id_column or 'id, student id, username or email'}. "
            "Add a row of headings, or name your column with --id-column."
        )
    others = [heading for heading in _IDS if heading in headings and heading not in own]
    students, taken, at_the_top = [], dict[str, int](), True
    for line, cells in rows:
        row = dict(zip(headings, cells, strict=False))
        student = _student(row, own, others)
        is_heading = list(map(heading_key, cells)) == headings  # Joined lists repeat them.
        if is_heading or _is_nobody(student, row, at_the_top=at_the_top):
            at_the_top = at_the_top or is_heading
            continue
        problem = _problem(student, taken)
        if any(cells[len(headings) :]):
            problem = "there are more cells than headings. Put a name with a comma in quotes"
        if problem:
            raise BadSetting(f"{path}, line {line}: {problem}.")
        students.append(student)
        taken[student.id.casefold()] = line
        at_the_top = False
    if not students:
        raise BadSetting(f"{path} has headings and no students. Add one row for each.")
    return students
