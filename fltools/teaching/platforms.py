"""The fields in the names that Moodle, Brightspace, Blackboard and Canvas give to files."""

import re
from pathlib import PurePosixPath

# Each pattern ends where the student's own name for the file begins, which may name anybody.
_PATTERNS = {
    "moodle": r"(?P<name>.+?)_(?P<hint>\d+)_assignsubmission_",
    "brightspace": r"(?P<hint>\d+)-\d+ - (?P<name>.+?) - (?P<time>((?! - ).)*\d{4}((?! - ).)*)",
    # `head` is the assignment's title and the username. Either can hold underscores.
    "blackboard": r"(?P<head>.+?)_(attempt|intento|poging|tentativa|tentative|versuch)_"
    r"(?P<time>\d{4}(-\d\d)+)",
    "canvas": r"(?P<name>[^_ ]*)_(?P<late>late_)?(?P<id>\d+)_(?P<number>\d+)_(?!attempt_\d{4}-)",
}
Fields = dict[str, str]


def readings(path: str) -> list[Fields]:
    """Each platform's fields in the outermost part of the path that has any, earliest first."""
    for part in PurePosixPath(path).parts:
        matches = {name: re.match(pattern, part, re.I) for name, pattern in _PATTERNS.items()}
        found = sorted((match.end(), name, match) for name, match in matches.items() if match)
        if found:
            return [match.groupdict("") | {"platform": name} for _, name, match in found]
    return []
