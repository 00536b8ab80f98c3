"""Where an nbgrader course has its notebooks, and the copies that outlast their replacement."""

import re
from pathlib import Path

from nbgrader.coursedir import CourseDirectory

from fltools.store.files import write_atomically


def keep(folder: Path, content: bytes, suffix: str = ".ipynb") -> None:
    """Add the content to a folder of numbered files, unless it is the last of them."""
    earlier = numbered(folder, suffix)
    if not earlier or earlier[-1].read_bytes() != content:
        number = int(earlier[-1].stem) + 1 if earlier else 1
        write_atomically(folder / f"{number:04}{suffix}", content)


def numbered(folder: Path, suffix: str = ".ipynb") -> list[Path]:
    """What ``keep`` has put into the folder, oldest first."""
    return sorted(folder.glob(f"[0-9][0-9][0-9][0-9]{suffix}"))


class Folders:
    """The paths of a course. A step is one of nbgrader's, such as ``release`` or ``submitted``."""

    def __init__(self, directory: CourseDirectory) -> None:
        self.directory = directory
        self.folder = Path(directory.root)

    def notebook(self, step: str, assignment: str, student: str = ".") -> Path:
        """Where a step has the assignment's notebook."""
        step_folder = getattr(self.directory, f"{step}_directory")
        folder = self.directory.format_path(step_folder, student, assignment)
        return Path(folder) / f"{assignment}.ipynb"

    def _matching(self, pattern: Path) -> list[Path]:
        return sorted(Path(pattern.anchor).glob(str(pattern.relative_to(pattern.anchor))))

    def assignments(self, step: str) -> dict[str, Path]:
        """The notebooks of ``source`` or ``release``, by their assignments' names."""
        paths = self._matching(self.notebook(step, "*"))
        return {path.stem: path for path in paths if path == self.notebook(step, path.stem)}

    def submitters(self, assignment: str) -> list[str]:
        """The ids of those who have a submission."""
        pattern = self.notebook("submitted", assignment, "*")
        student = re.compile(re.escape(str(pattern)).replace(r"\*", "(.*)"))
        return [student.sub(r"\1", str(path)) for path in self._matching(pattern)]

    def kept(self, step: str, assignment: str, student: str = ".") -> Path:
        """The folder with every version that a step has had."""
        return self.folder / "kept" / step / student / assignment

    def keep_release(self, assignment: str) -> None:
        """Keep the released notebook, of which students may hold a copy."""
        released = self.notebook("release", assignment)
        if released.exists():
            keep(self.kept("release", assignment), released.read_bytes())
