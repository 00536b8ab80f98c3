"""Tell whose each file is, from the names that learning platforms give them."""

import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from fltools.checks import BadSetting
from fltools.datasets.tables import heading_key, words
from fltools.teaching.platforms import Fields, readings
from fltools.teaching.roster import Student

_CLUTTER = re.compile(r"(^|/)(\.|__MACOSX/|Thumbs\.db$|desktop\.ini$|index\.html$)")
_TEST_STUDENT = re.compile(r"(studenttest|teststudent)_(late_)?\d+_\d+_", re.I)  # Canvas's own.


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _common(mentions: list[set[Student]]) -> set[Student]:
    """The students who fit every mention or, if none does, all who are mentioned."""
    mentions = [students for students in mentions if students]
    return (set.intersection(*mentions) or set.union(*mentions)) if mentions else set()


def _is_ordinal(parts: list[str], start: int, end: int) -> bool:
    """Whether these words of a name are a short number after a word, as in "Homework 1"."""
    word = "".join(parts[start:end])
    is_short = word.isdigit() and len(word) <= 2
    return is_short and start > 0 and parts[start - 1] not in ("id", "student")


class _Matcher:
    """Finds the students whom a path fits."""

    def __init__(self, students: list[Student], assignment: str, paths: list[str]) -> None:
        self._assignment = assignment
        self._by_id = {_key(student.id): {student} for student in students}
        self._by_alias: dict[str, set[Student]] = defaultdict(set)
        self._by_short: dict[str, set[Student]] = defaultdict(set)
        self._by_letters: dict[str, set[Student]] = defaultdict(set)
        for student in students:
            for alias in (student.id, *student.aliases):
                short = alias.partition("@")[0].removesuffix(".0")  # pandas writes 12 as 12.0.
                self._by_alias[_key(alias)].add(student)
                self._by_short[_key(short)].add(student)
                self._by_letters[heading_key(alias)].add(student)
                self._by_letters[heading_key(short)].add(student)
            name = words(student.name)
            for turn in range(len(name)):  # The name in either order.
                self._by_letters["".join(name[turn:] + name[:turn])].add(student)
        heads = {each["head"] for path in paths for each in readings(path) if "head" in each}
        self._titles = Counter(
            head[: cut.start()]
            for head in heads
            for cut in re.finditer("_", head)
            if self._exactly(head[cut.end() :])
        )

    def _exactly(self, text: str) -> set[Student]:
        return self._by_alias.get(_key(text)) or self._by_short.get(_key(text), set())

    def _loosely(self, text: str) -> set[Student]:
        return self._exactly(text) or self._by_letters.get(heading_key(text), set())

    def _username(self, head: str) -> str:
        """What follows the title that suits most of Blackboard's files, or the shortest such."""
        titles = [title for title in self._titles if head.startswith(f"{title}_")]
        if not titles:
            return head.rpartition("_")[2]
        title = max(titles, key=lambda title: (self._titles[title], -len(title)))
        return head.removeprefix(f"{title}_")

    def _in_fields(self, fields: Fields) -> set[Student]:
        if "head" in fields:
            username = self._username(fields["head"])
            return self._exactly(username) if "_" in username else self._loosely(username)
        named = self._by_letters.get(heading_key(fields["name"]), set())
        hinted = self._exactly(fields.get("hint", ""))
        if heading_key(fields["name"]) in ("participant", "participante", "teilnehmerin"):
            return hinted  # Moodle's blind marking.
        return _common([named, self._exactly(fields.get("id", "")), hinted & named])

    def _on_a_platform(self, path: str, found: list[Fields]) -> set[Student]:
        first, *others = found
        owners = self._in_fields(first)
        if first["platform"] != "canvas" or self._loosely(first["name"]):
            return owners
        # A title such as HW_1_2 looks like Canvas's name and numbers.
        if others:
            return _common([owners, self._in_fields(others[0])])
        return self._in_text(path) if owners and len(first["id"]) < 3 else owners

    def _in_text(self, text: str) -> set[Student]:
        parts = words(re.sub(rf"{re.escape(self._assignment)}(-\d\b)?|\(\d+\)", " ", text))
        spans = {
            (i, j): self._by_letters[word]
            for j in range(len(parts) + 1)
            for i in range(j)
            if (word := "".join(parts[i:j])) in self._by_letters and not _is_ordinal(parts, i, j)
        }
        # "Red Fox" inside "Little Red Fox" is no mention of Red Fox.
        return _common(
            [
                students
                for (i, j), students in spans.items()
                if not any(a <= i and j <= b and (a, b) != (i, j) for a, b in spans)
            ]
        )

    def owners(self, path: str) -> set[Student]:
        """One student, or none or several if the path does not say whose it is."""
        name = PurePosixPath(path)
        exact = self._by_id.get(_key(name.stem), set())
        found = readings(path)
        if found and not (exact and len(name.parts) == 1):
            owners = self._on_a_platform(path, found)
            return (owners & exact) or owners
        if exact:
            return _common([exact, *map(self._loosely, name.parts[:-1])])
        return self._in_text(str(name.with_suffix("")))


def match_files(
    folder: Path, students: list[Student], assignment: str
) -> tuple[dict[Student, list[Path]], list[str]]:
    """Each student's files, and a line for each file without owner."""
    if not folder.is_dir():
        raise BadSetting(f"{folder} is not a folder. Unpack the submissions into one.")
    found = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    paths = sorted(path.relative_to(folder).as_posix() for path in found)
    paths = [path for path in paths if not _CLUTTER.search(path)]
    matcher, files, strays = _Matcher(students, assignment, paths), defaultdict(list), []
    for path in paths:
        owners = sorted(matcher.owners(path), key=lambda student: student.id)
        if len(owners) == 1:
            files[owners[0]].append(folder / path)
        elif not _TEST_STUDENT.match(PurePosixPath(path).name):
            fits = " and ".join(student.id for student in owners) or "nobody on the roster"
            strays.append(f"{path!r} fits {fits}. Make it {folder / 'ID.ipynb'}, and grade again.")
    if not files:
        raise BadSetting(
            f"No file in {folder} belongs to one student, by the id or name in its own name. "
            "Check the folder and the roster, or rename each file to ID.ipynb."
        )
    return files, strays
