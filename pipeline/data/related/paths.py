"""Finds groups in folders, as in cat/clip3/, and in the stems of file names, as in p17_left.jpg.

Both are read as a sequence of tokens, and a group is the shortest start of that sequence that
tells its images from the rest. A subject's word and number count wherever they stand. Only the
paths and the names of the classes are used.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ..dataset import Row
from ..sources.names import split_named, squeezed
from .clues import Bounds, Clue, Group, rows_by_key
from .subjects import Subject, before_counter, ends_in_a_person, subjects_in

#: What cameras, browsers and exports call any image, and folders that only portion a download.
_GENERIC = re.compile(
    r"im|imgs?|images?|dsc[fn]?|pxl|pic(ture)?s?|photos?|frames?|scan|file|sample|download|"
    r"untitled|screen(shot)?|shot|whatsapp|capture|copy|of|aug(mented)?|jpe?g|png|"
    r"(images|shard|chunk|archive|fold)\d+"
)
_TOKEN = re.compile(r"(?:19|20)\d\d[-_.]\d\d[-_.]\d\d(?!\d)|[^\W_]+")
#: Two tokens with nothing between them: p17L and clip3frame0001, but not a hexadecimal hash.
_RUN_TOGETHER = re.compile(r"([a-z]*\d+)([a-z]|[a-z]*[g-z][a-z]*\d*)")
#: Fewer names than this, such as day and night, are kinds of image and not subjects.
_FEWEST_NAMES = 6
#: Numbered names get more benefit of the doubt, unless they number portions or sources.
_FEWEST_NUMBERS = 4
_PORTION = re.compile(r"(batch|part|set|group|site|cam(era)?)[\W_]?\d+$", re.IGNORECASE)
#: Fewer low numbers than this, if they recur in each class's folders, were counted class by class.
_FEWEST_SHARED_FOLDERS = 10
_LOW_NUMBER = re.compile(r"(?<!\d)0*\d$")


class _Entry(NamedTuple):
    tokens: tuple[str, ...]
    #: The folder within which the name is unique, should it recur in others.
    home: str


def path_clues(rows: Sequence[Row], classes: Collection[str], bounds: Bounds) -> list[Clue]:
    """Every sign in the folders and the file names, the surest first."""
    subjects = _subjects(rows, classes)
    starts = [folder_clue(rows, classes, bounds), stem_clue(rows, classes, bounds)]
    grouped = {
        row for clue in starts for group in clue.groups if len(group.rows) > 1 for row in group.rows
    }
    persons = [next((s.name for s in found if s.is_person), "") for found in subjects]
    # The video1 of p17_video1 is not that of p18_video1, so such a name comes last.
    others = [
        found[0].name if found and not persons[row] and row not in grouped else ""
        for row, found in enumerate(subjects)
    ]
    return [_subject_clue(persons, bounds), *starts, _subject_clue(others, bounds)]


def folder_clue(rows: Sequence[Row], classes: Collection[str], bounds: Bounds) -> Clue:
    names = {squeezed(name) for name in classes}

    def recurs(n_names: int, start: Group) -> bool:
        is_counted = bool(_LOW_NUMBER.search(start.name)) and not ends_in_a_person(start.name)
        return n_names < (_FEWEST_SHARED_FOLDERS if is_counted else _FEWEST_NUMBERS)

    groups, too_large = (
        [Group(name.rpartition("\n")[2], members) for name, members in found]
        for found in _descend(_folder_entries(rows, names), bounds, _is_generic, recurs)
    )
    # Each class may have a folder under another name.
    is_classes = bounds.restates_the_classes(too_large) or len(too_large) == len(classes)
    return Clue("folders", groups, too_large=() if is_classes and not groups else too_large)


def stem_clue(rows: Sequence[Row], classes: Collection[str], bounds: Bounds) -> Clue:
    class_words = {
        t for name in classes for t in (*tokens(name), squeezed(name)) if not t.isdigit()
    }
    entries = [
        _Entry(tokens(before_counter(row.path.stem)), "/".join(folders))
        for row, folders in zip(rows, _folders(rows), strict=True)
    ]

    def says_nothing(token: str) -> bool:
        return token in class_words or _is_generic(token)

    def recurs(n_names: int, start: Group) -> bool:
        distinct = {entries[row] for row in start.rows}
        is_leading_number = start.name.isdigit() and all(len(e.tokens) > 1 for e in distinct)
        if n_names >= _FEWEST_NUMBERS and (is_leading_number or ends_in_a_person(start.name)):
            return False
        return len({entry.tokens for entry in distinct}) < len(distinct)

    # A lone name with nothing after it, such as IMG_0001, is an image's name and no stem.
    groups = [
        Group(name.replace("\n", "_"), members)
        for name, members in _descend(entries, bounds, says_nothing, recurs)[0]
        if len(members) > 1 or name.count("\n") + 1 < len(entries[members[0]].tokens)
    ]
    return Clue("file names", groups)


def possible_names(row: Row) -> list[str]:
    """The names that the row's group could have had among other images."""
    found = tokens(row.path.stem)
    stems = ["_".join(found[:length]) for length in range(1, len(found) + 1)]
    folders = row.path.parent.parts[-3:]
    return [*stems, *folders, *(s.name for s in subjects_in([*folders, row.path.stem]))]


def tokens(name: str) -> tuple[str, ...]:
    found: list[str] = []
    for token in _TOKEN.findall(unicodedata.normalize("NFC", name).casefold()):
        parts = _RUN_TOGETHER.fullmatch(token)
        found += parts.groups() if parts else [token]
    return tuple(found)


def _is_generic(token: str) -> bool:
    return bool(_GENERIC.fullmatch(squeezed(token)) or split_named(token))


def _subjects(rows: Sequence[Row], classes: Collection[str]) -> list[list[Subject]]:
    """Each row's subjects, but for those that are classes, as in the recognition of faces."""
    taken = {squeezed(name) for name in classes} | {s.name for s in subjects_in(classes)}
    return [
        [s for s in subjects_in([*folders, row.path.stem]) if taken.isdisjoint((s.word, s.name))]
        for row, folders in zip(rows, _folders(rows), strict=True)
    ]


def _subject_clue(names: Sequence[str], bounds: Bounds) -> Clue:
    groups: list[Group] = []
    too_large: list[Group] = []
    for name, members in rows_by_key(names).items():
        if name:
            (too_large if bounds.fills_a_class(members) else groups).append(Group(name, members))
    return Clue("the subjects named in paths", groups, names_subjects=True, too_large=too_large)


def _folders(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """Each row's folders, below those that all rows share."""
    folders = [row.path.parts[:-1] for row in rows]
    n_shared = len(os.path.commonprefix(folders))  # noqa: RUF071  # It compares whole parts here.
    return [parts[n_shared:] for parts in folders]


def _folder_entries(rows: Sequence[Row], class_names: Collection[str]) -> list[_Entry]:
    """The folders of classes and splits make up an entry's home, and the others its tokens."""
    folders = _folders(rows)
    levels = Counter(level for parts in folders for level in enumerate(parts))
    known = {level for level in levels if squeezed(level[1]) in class_names}
    # Patient 1 is not the class 1, if most folders at its depth are not classes.
    balance: Counter[int] = Counter()
    for level, size in levels.items():
        balance[level[0]] += size if level in known else -size
    homes = {(depth, name) for depth, name in known if balance[depth] > 0 or not name.isdigit()}
    homes |= {level for level in levels if split_named(level[1])}
    return [
        _Entry(
            tuple(name for depth, name in enumerate(parts) if (depth, name) not in homes),
            "/".join(name for depth, name in enumerate(parts) if (depth, name) in homes),
        )
        for parts in folders
    ]


def _descend(
    entries: Sequence[_Entry],
    bounds: Bounds,
    says_nothing: Callable[[str], bool],
    recurs: Callable[[int, Group], bool],
) -> tuple[list[Group], list[Group]]:
    """Lengthen each start by a token until it makes a group. Names join their tokens by "\\n".

    `recurs` is told the number of names at a start's depth, and the start. It says whether the
    start means something else in each home, as the 1 of cat/1.jpg and dog/1.jpg does.

    Returns the groups, and the starts that only their size kept from being groups.
    """
    groups: list[Group] = []
    too_large: list[Group] = []
    pending = [Group("", list(range(len(entries))))]
    for depth in range(max(len(entry.tokens) for entry in entries)):
        names = (entries[row].tokens for parent in pending for row in parent.rows)
        n_names = len({name[depth] for name in names if depth < len(name)})
        starts = [
            s for parent in pending for s in _children(parent, entries, depth, n_names, recurs)
        ]
        n_rows = sum(len(start.rows) for start in starts)
        n_loose = sum(len(parent.rows) for parent in pending) - n_rows
        pending = []
        for start in starts:
            token = entries[start.rows[0]].tokens[depth]
            # A number names a subject. One with a unit, as in 40x, is more like a word.
            if re.search(r"\d", token) and not re.fullmatch(r"\d+[a-z]{1,2}", token, re.I):
                fewest = _FEWEST_NAMES if _PORTION.search(start.name) else _FEWEST_NUMBERS
                tells = len(starts) + n_loose >= fewest
            else:
                # A word that is far commoner than its peers is a source's prefix, as ISIC is.
                tells = n_names >= _FEWEST_NAMES and len(start.rows) <= 10 * n_rows / len(starts)
            if not tells or says_nothing(token):
                pending.append(start)
            elif bounds.is_too_broad(start.rows):
                pending.append(start)
                too_large.append(start)
            else:
                groups.append(start)
    return groups, too_large


def _children(
    parent: Group,
    entries: Sequence[_Entry],
    depth: int,
    n_names: int,
    recurs: Callable[[int, Group], bool],
) -> list[Group]:
    by_token = defaultdict(list)
    for row in parent.rows:
        if depth < len(entries[row].tokens):
            by_token[entries[row].tokens[depth]].append(row)
    children = []
    for token, rows in by_token.items():
        name = f"{parent.name}\n{token}" if parent.name else token
        by_home = defaultdict(list)
        for row in rows:
            by_home[entries[row].home].append(row)
        # A mere prefix, as in s_04 or images/p4, must not part what comes after it.
        is_prefix = n_names < _FEWEST_NAMES and not re.search(r"\d", token)
        if len(by_home) > 1 and not is_prefix and recurs(n_names, Group(name, rows)):
            children += [Group(f"{home}/{name}", members) for home, members in by_home.items()]
        else:
            children.append(Group(name, rows))
    return children
