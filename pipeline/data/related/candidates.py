"""Lists every field that could name a group: a row's own, and those that its path implies."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from ..dataset import Row
from ..fields import STEM, is_column, is_folder_level, name_parts
from ..sources.names import squeezed, words
from .keys import cell_value
from .sets import Field

#: With fewer values than this, a field is more likely a kind of image than a subject.
MANY_VALUES = 10
FEWEST_VALUES = 4

# These words only add groups that the data is too small to show.
_PERSONS = "patient|pat|pid|mrn|subject|subj|sub(?=-)|participant|donor"
_THINGS = "video|vid|clip|sequence|seq|scene|person|case|lesion|study|slide|specimen|sender"
_ID = "id|uid|no|nr|number"
_HEADER = re.compile(rf"(?:^| )(?:({_PERSONS})|{_THINGS})s?(?: instance)?(?: ?(?:{_ID}))?$")
_NUMBER = rf"[ _#.-]?(?:(?:{_ID})[ _#.-]?)?((?<![a-z])[a-z])?0*(\d+)"
_PERSON, _THING, _INITIAL = "the persons named in paths", "the subjects named in paths", "p-numbers"
_THING_IN_FOLDER = f"{_THING}, folder by folder"
_IN_PATHS = {
    _PERSON: re.compile(rf"(?<![a-z])({_PERSONS}){_NUMBER}"),
    _THING: re.compile(rf"(?<![a-z])({_THINGS}){_NUMBER}"),
    _INITIAL: re.compile(r"(?<![^\W_])(pt?)[_-]?()0*(\d+)[a-z]?(?![^\W_])"),
}
#: The p17 of p17L and the clip3 of clip3frame1, but not the start of a hexadecimal hash.
_RUN_TOGETHER = re.compile(r"\D*\d+(?=[g-z]|[a-z](?![^\W_])|[a-z]+\d+(?![^\W_]))", re.IGNORECASE)
_START = "the path up to "
_is_column, _is_folder_level = cache(is_column), cache(is_folder_level)


def names_a_subject(header: str) -> bool:
    """'Patient ID (anonymised)' does, and 'patient_age' does not."""
    return bool(_HEADER.search(" ".join(words(header.partition("(")[0]))))


def path_values(row: Row) -> dict[str, str]:
    """The row's folders and the parts of its name: alone, with all before them, and by a word."""
    values = {name: value for name, value in row.fields.items() if not _is_column(name)}
    steps = [(name, value) for name, value in values.items() if name != STEM]
    for n, (name, _) in enumerate(steps[1:], 2):
        values[_START + name] = "/".join(value for _, value in steps[:n])
    stem = values.get(STEM, "")
    for n, part in enumerate(name_parts(stem)[:-4:-1], 1):
        values[f"name part {n} from the end"] = part
    if numbered := _RUN_TOGETHER.match(stem):
        values["the name up to its first number"] = numbered[0]

    path = "/".join([*(value for name, value in steps if _is_folder_level(name)), stem])
    path = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).casefold()
    for name, pattern in _IN_PATHS.items():
        if found := pattern.search(path):
            values[name] = "".join(found.groups(""))
            if name == _THING:
                folder = path[: path.rfind("/", 0, found.start()) + 1]
                values[_THING_IN_FOLDER] = folder + values[name]
    return values


def candidates(rows: Sequence[Row], classes: Collection[str] = ()) -> dict[str, Field]:
    """By name. Columns come first, since of two equal fields the first is shown."""
    cells: dict[str, dict[int, str]] = defaultdict(dict)
    for at, row in enumerate(rows):
        for name, value in (dict(row.fields) | path_values(row)).items():
            cells[name][at] = value
    columns = set(filter(is_column, {name for row in rows for name in row.fields}))
    class_names, value_of = set(map(squeezed, classes)), cache(cell_value)

    found = {}
    for name in sorted(cells, key=lambda name: name not in columns):
        spellings: dict[str, str] = {}
        sets = defaultdict(list)
        for at, cell in cells[name].items():
            if value := value_of(cell):
                sets[spellings.setdefault(value, cell.strip())].append(at)
        is_named = _is_named(name, sets, name in columns, len(set(cells.get(_THING, {}).values())))
        # In the recognition of faces, the subjects are the classes.
        is_named = is_named and not all(squeezed(v.rpartition("/")[2]) in class_names for v in sets)
        is_start = (name.startswith(_START) or name == _THING_IN_FOLDER) and name not in columns
        paths = (cells[name].get(at, "") for at in range(len(rows) * is_start))
        parents = [path.rpartition("/")[0] for path in paths]
        found[name] = Field(name, dict(sets), name in columns, is_named, parents)
    return found


def _is_named(name: str, values: Collection[str], is_column: bool, n_things: int) -> bool:
    if is_column:  # A column 'sequence' may hold 'axial' and 'coronal'.
        are_ids = len(values) >= MANY_VALUES or all(re.search(r"\d", value) for value in values)
        return len(values) > 1 and names_a_subject(name) and (are_ids or "patient" in words(name))
    if name.startswith(_THING):  # A few clips, as cat/clip0 and dog/clip0, are counted anew.
        return len(values) > 1 and (name == _THING) == (n_things >= MANY_VALUES)
    return len(values) >= {_PERSON: 2, _INITIAL: FEWEST_VALUES}.get(name, float("inf"))
