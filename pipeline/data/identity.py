"""Answers "which picture is this?", by content first and by name second.

Splits, corrections, marks, `review` and `compare` all ask here.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from posixpath import splitext
from typing import NamedTuple

from ..tasks import Task
from ..tasks.base import Findings
from .dataset import Row
from .sources.names import tidy

#: For each of some rows, the position of the sketch that shows the same picture, or -1.
Recognise = Callable[[Sequence[Row], Sequence[str]], Sequence[int]]


class Picture(NamedTuple):
    """An image as a run last saw it."""

    id: str
    digest: str
    #: In hexadecimal. It finds the image after it was both renamed and re-encoded.
    sketch: str = ""
    #: Its label in the data.
    label: str = ""


class Line(NamedTuple):
    """A line of a user's table that names an image, and the rest of what it says."""

    name: str
    text: str


class Mention(NamedTuple):
    """The picture that a line meant, with the label that it had when the line was first read."""

    line: Line
    picture: Picture


class Followed(NamedTuple):
    line: Line
    #: `None` if no image was ever known by the line's name.
    picture: Picture | None
    #: The position of the picture among today's rows, if it is still there.
    row: int | None


def id_key(name: str) -> str:
    """An id, however its accents and its separators were saved."""
    return tidy(name).replace("\\", "/")


def match(
    known: Sequence[Picture],
    rows: Sequence[Row],
    recognise: Recognise | None = None,
    copies: Sequence[Hashable] = (),
) -> list[int]:
    """For each row, the position of its picture in `known`, or -1 if it is new.

    Files may swap names. Each picture goes to one row at most, so a further copy of it is new, and
    a deleted copy does not take the place of another. `copies` has a value that copies share.
    """
    found = [-1] * len(rows)
    free = dict(enumerate(known))

    def claim(ours: Callable[[int], Hashable], theirs: Callable[[int], Hashable]) -> None:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for position in free:
            waiting[theirs(position)].append(position)
        for row, position in enumerate(found if free else ()):
            if position < 0 and waiting.get(key := ours(row)):
                found[row] = waiting[key].popleft()
                del free[found[row]]

    claim(lambda row: (rows[row].id, rows[row].digest), lambda at: known[at][:2])
    claim(lambda row: rows[row].digest or None, lambda at: known[at].digest)
    new = [row for row, position in enumerate(found) if position < 0 and rows[row].digest]
    if recognise and new and any(picture.sketch for picture in free.values()):
        sketched = [at for at, picture in enumerate(known) if picture.sketch]
        alike = recognise([rows[row] for row in new], [known[at].sketch for at in sketched])
        positions = {row: sketched[at] for row, at in zip(new, alike, strict=True) if at >= 0}
        claim(positions.get, lambda at: at)

    # A file that was overwritten with a copy of another image is not what its name was.
    copies = copies or [row.digest or row.id for row in rows]
    taken = {copy for copy, position in zip(copies, found, strict=True) if position >= 0}
    names = ["" if copy in taken else id_key(r.id) for r, copy in zip(rows, copies, strict=True)]
    claim(names.__getitem__, lambda at: id_key(known[at].id))
    claim(lambda row: splitext(names[row])[0], lambda at: splitext(id_key(known[at].id))[0])
    return found


def follow(
    lines: Sequence[Line],
    earlier: Iterable[Mention],
    known: Sequence[Picture],
    rows: Sequence[Row],
    recognise: Recognise | None = None,
) -> list[Followed]:
    """Which image each line is about.

    A line that has not changed keeps its picture. A new one means the image that the run last
    knew by its name, or else the row with that id or absolute path.

    Args:
        lines: the table as it is now.
        earlier: what `mentions` gave when the table was last followed.
        known: the run's pictures. Where two had one name, the first has it now.
        rows: today's images.
        recognise: finds pictures that were re-encoded.
    """
    unchanged: dict[Line, deque[Picture]] = defaultdict(deque)
    for mention in earlier:
        unchanged[mention.line].append(mention.picture)
    by_name = {id_key(line.name): pictures[0] for line, pictures in unchanged.items()}
    by_name |= {id_key(picture.id): picture for picture in reversed(known)}
    if names := {id_key(line.name) for line in lines} - by_name.keys():
        for row in rows:
            for name in names & {id_key(row.id), id_key(str(row.path.absolute()))}:
                by_name[name] = Picture(row.id, row.digest, label=row.label)
    meant = [
        unchanged[line].popleft() if unchanged[line] else by_name.get(id_key(line.name))
        for line in lines
    ]

    if {picture.digest for picture in meant if picture} <= {row.digest for row in rows}:
        recognise = None  # It would read every new file.
    # Every known picture claims its file, so that none is taken for another that has gone.
    everyone = {picture[:2]: picture for picture in (*known, *filter(None, meant))}
    keys, positions = list(everyone), match(list(everyone.values()), rows, recognise)
    row_of = {keys[position]: row for row, position in enumerate(positions) if position >= 0}
    followed = []
    for line, picture in zip(lines, meant, strict=True):
        if picture and (at := row_of.get(picture[:2])) is not None:
            followed.append(
                Followed(line, picture._replace(id=rows[at].id, digest=rows[at].digest), at)
            )
        else:
            followed.append(Followed(line, picture, None))
    return followed


def mentions(followed: Iterable[Followed]) -> tuple[Mention, ...]:
    """What to save for the next call of `follow`."""
    return tuple(Mention(line, picture) for line, picture, _ in followed if picture)


def renamed_classes(labels: Iterable[tuple[str, str]], task: Task) -> dict[str, str]:
    """The new name of each class that has gone, if most of its pictures now have one class.

    `labels` has each picture's earlier label and its present one.
    """
    pairs = Counter(labels)
    before, now = (set(task.classes_in(pair[side] for pair in pairs)) for side in (0, 1))
    # Among several labels, a class that merely occurs beside the lost one is not its heir.
    heirs = now - before if task.has_several else now
    renamed = {}
    for lost in sorted(before - now):
        held = Counter(new for old, new in pairs.elements() if lost in task.parts(old))
        shares = {c: sum(n for new, n in held.items() if c in task.parts(new)) for c in heirs}
        if shares and 2 * max(shares.values()) > held.total():
            renamed[lost] = max(sorted(shares), key=shares.__getitem__)
    return renamed


def with_new_names(label: str, renamed: dict[str, str], task: Task) -> str:
    if not (label and renamed):
        return label
    findings = task.parse(label, r"\|")
    return task.write(Findings(*([renamed.get(c, c) for c in part] for part in findings)))
