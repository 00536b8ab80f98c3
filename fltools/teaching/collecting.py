"""Put each student's newest file into the course, and keep what it replaces."""

from pathlib import Path
from typing import NamedTuple

from nbformat import NotebookNode

from fltools.store.files import write_atomically
from fltools.teaching.folders import Folders, keep, numbered
from fltools.teaching.lateness import by_name, by_platform
from fltools.teaching.roster import Student
from fltools.teaching.submissions import Handout, Work, as_bytes

_AT_ONCE = 2 * 10**9  # Files saved within so many nanoseconds were unpacked or copied together.


class _File(NamedTuple):
    """``path`` starts at the folder of submissions, and ``saved`` is in nanoseconds."""

    path: str
    saved: int
    notebook: NotebookNode
    work: Work

    @property
    def usable(self) -> bool:
        return bool(self.notebook.metadata.fltools["usable"])

    def content(self) -> bytes:
        self.notebook.metadata.fltools.update(path=self.path, saved=self.saved)
        return as_bytes(self.notebook)


def _newest(files: list[_File]) -> list[_File]:
    """Those that no name puts before another, in the order in which they were saved."""
    unbeaten = [file for file in files if all(by_name(file.path, o.path) >= 0 for o in files)]
    return sorted(unbeaten or files, key=lambda file: (file.saved, file.path))


class Collector:
    """Collects the files of one student for one assignment."""

    def __init__(self, folders: Folders, handout: Handout, name: str, student: Student) -> None:
        self._handout, self._student = handout, student
        self._target = folders.notebook("submitted", name, student.id)
        self._kept = folders.kept("submitted", name, student.id)
        self._standing = self._stored(self._target) if self._target.exists() else None
        earlier = [*numbered(self._kept), *numbered(folders.kept("autograded", name, student.id))]
        self._seen = [self._stored(path).work for path in earlier]

    def _stored(self, path: Path) -> _File:
        notebook = self._handout.reopen(path, self._student.id)
        record = notebook.metadata.fltools
        saved = record.get("saved", path.stat().st_mtime_ns)
        origin = record.get("path", record["file"])
        return _File(origin, saved, notebook, self._handout.work(notebook))

    def _incoming(self, inbox: Path, path: Path) -> _File:
        notebook = self._handout.restore(path, [self._student.id, *self._student.aliases])
        saved, work = path.stat().st_mtime_ns, self._handout.work(notebook)
        if self._standing and self._standing.work == work:  # A copy is no newer than the first.
            saved = min(saved, self._standing.saved)
        return _File(path.relative_to(inbox).as_posix(), saved, notebook, work)

    def _put(self, file: _File) -> None:
        if self._standing and self._standing.work != file.work:
            keep(self._kept, self._target.read_bytes())
            self._seen.append(self._standing.work)
        if not self._target.exists() or self._target.read_bytes() != file.content():
            write_atomically(self._target, file.content())
        self._standing = file

    def _may_follow(self, file: _File, standing: _File) -> bool:
        """Only a platform can bring back work that has been replaced or passed over."""
        is_spent = file.work != standing.work and file.work in self._seen
        order = by_platform(file.path, standing.path)
        return order > 0 or (order == 0 and not is_spent)

    def _choose(self, files: list[_File]) -> tuple[_File, list[_File]]:
        """The file to grade, and those that may be newer all the same."""
        standing = self._standing if self._standing and self._standing.usable else None
        newest = [f for f in _newest(files) if not standing or self._may_follow(f, standing)]
        if standing and not newest:
            return standing, []
        best = newest[-1]
        close = [file for file in newest if best.saved - file.saved < _AT_ONCE]
        doubts = [file for file in close if file.work not in [best.work, *self._seen]]
        if not standing:
            return best, doubts
        order = by_name(best.path, standing.path)
        if best.work == standing.work:  # Its record changes only for one that says as much.
            is_namesake = order == 0 and Path(best.path).name == Path(standing.path).name
            return best if order > 0 or is_namesake else standing, doubts
        if order > 0 or (order == 0 and best.saved >= standing.saved):
            return best, doubts
        return standing, [best, *(file for file in doubts if file.work != standing.work)]

    def collect(self, inbox: Path, paths: list[Path]) -> list[str]:
        """Returns a line for each file that was passed over, and that the instructor should see."""
        files = [self._incoming(inbox, path) for path in paths]
        usable = [file for file in files if file.usable]
        earlier, who = self._standing, self._student.id
        if not usable and earlier and earlier.usable:
            return [f"{files[-1].path!r} is not this assignment, so {who}'s earlier file stands."]
        if not usable:
            self._put(_newest(files)[-1])
            return []
        # The untouched handout is a slip, and never replaces work.
        has_work = any(file.work for file in [*usable, *filter(None, [earlier])])
        blanks = [file for file in usable if has_work and not file.work]
        usable = [file for file in usable if file.work or not has_work]
        if not usable:
            return [f"{blanks[-1].path!r} holds no answer, so {who}'s earlier file stands."]
        chosen, doubts = self._choose(usable)
        others = [file for file in usable if file.work != chosen.work]
        if chosen is not earlier:
            notes = chosen.notebook.metadata.fltools["notes"]
            if others:
                notes.append("The last of several notebooks was graded.")
            notes += [f"{Path(file.path).name!r} holds no answer." for file in blanks]
            broken = [f.path for f in files if not f.usable and f.path.endswith(".ipynb")]
            notes += [f"{Path(path).name!r} could not be graded." for path in broken]
            self._put(chosen)
        if earlier and earlier.usable and earlier.work != chosen.work:
            print(f"{who}: {chosen.path!r} replaces {earlier.path!r}, which is kept.", flush=True)
        for file in others:
            if file.work not in [*self._seen, *(doubt.work for doubt in doubts)]:
                keep(self._kept, file.content())
        return [
            f"{file.path!r} may be newer than {who}'s {chosen.path!r}, which stands. If it is, "
            f"copy it to {self._target}, and if not, remove it. Then grade again."
            for file in doubts
        ]
