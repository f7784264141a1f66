"""Proposes each level of a folder tree as the classes, and judges it against the other levels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from ...errors import StackfoldError, some
from ..dataset import TEST, TRAIN, VALIDATION
from .joint_folders import taken_apart
from .names import VIEW_WORDS, means_images, means_masks, squeezed
from .places import Folder, Place, Tree, folder_of, is_complete, placed_rows
from .readings import FOLDERS, Fit, Reading

_PART = re.compile(r".*?(?:part|images?|imgs?|data|batch|fold|shard|chunk|archive|set)(\d+)")
_CLASS_CODE = re.compile(r"(class|label|grade|level|stage|type|category|c|n)\d+")
_CODE = re.compile(r"\D\d{3}")
_GROUP = re.compile(
    r".*(patient|subject|person|participant|case|study|series|session|visit|clip|video|scene|"
    r"seq|sequence|slide|scan|sample|site|cam|camera|day|run|take|plate|user|lot)(id|no)?\d+.*|"
    r"(p|pt|pat|id|sub|vid|v)\d+|(19|20)\d\d(\d\d){0,2}|\d+(x\d*|px)|(?=.*[a-f])[\da-f]{8,}"
)


class _Kind(Enum):
    """What the names on one level look like."""

    WORDS = auto()
    #: Numbers or codes, which may stand for classes or for groups.
    NUMBERS = auto()
    #: Patients, clips or dates.
    GROUPS = auto()
    #: Views or versions of the same subjects.
    VARIANTS = auto()
    #: The pieces in which a large set was packed.
    PARTS = auto()


@dataclass(frozen=True)
class _Level:
    depth: int
    names: list[str]
    kind: _Kind
    #: Whether it could hold the classes, as the top level can and a level of clips cannot.
    is_candidate: bool

    def beats(self, other: "_Level") -> bool:
        if self.kind not in (_Kind.WORDS, _Kind.NUMBERS):
            return False
        if other.kind == _Kind.NUMBERS:  # There are more groups than classes.
            is_above = self.kind == _Kind.WORDS and self.depth < other.depth
            return len(other.names) + is_above > len(self.names)
        return other.kind != _Kind.WORDS


def propose(images: Mapping[str, Path], wanted: str | None) -> list[Reading]:
    """The readings of `images`, each keyed by one of its classes, as in 'folders:cat'."""
    reader, _, a_class = (wanted or "").partition(":")
    a_class = a_class if reader == FOLDERS else ""
    tree = Tree(images, a_class)
    usual, strict = tree.places(), tree.places(strict=True)
    views = [usual] if usual == strict else [strict, usual]
    apart = taken_apart(tree.sizes)
    joint_names = {name for folder in apart for name in folder if name not in apart[folder]}
    if joint_names:  # The last view has train_cat/ as train/cat/.
        names = ("/".join([*apart[folder_of(name)], Path(name).name]) for name in images)
        renamed = Tree(names, a_class).places()
        views.append({folder: renamed[apart[folder]] for folder in apart})
    readings = []
    taken: set[str] = set()
    for places in views:
        levels = _levels(places, tree.sizes)
        for level in levels:
            fit = _fit(level, levels)
            if joint_names and places is views[-1]:
                # train_1/ and train_2/ are more often pieces of one set than classes.
                is_named = level.kind in (_Kind.WORDS, _Kind.VARIANTS) and fit > Fit.TRIVIAL
                fit = Fit.FAIR if is_named else Fit.POOR
            elif places is not usual and fit < Fit.GOOD:
                continue
            elif joint_names.intersection(level.names):
                fit = Fit.POOR
            if not (unique := [name for name in level.names if name not in taken]):
                continue
            taken.update(unique)
            is_wanted = a_class in unique
            labels = {
                name: place.levels[level.depth]
                for name in images
                if len((place := places[folder_of(name)]).levels) > level.depth
            }
            key = f"{FOLDERS}:{a_class if is_wanted else unique[0]}"
            problem = None if is_wanted else _repeated_variants(key, labels, places, level, levels)
            rows = placed_rows(images, places, labels)
            readings.append(Reading(key, _source(labels), fit, rows, problem))
    return readings


def _levels(places: Mapping[Folder, Place], sizes: Mapping[Folder, int]) -> list[_Level]:
    """The levels that have several names. If none has, the top one."""
    in_use = [(p, sizes[folder]) for folder, p in places.items() if p.levels]
    levels: list[_Level] = []
    for depth in range(max((len(place.levels) for place, _ in in_use), default=0)):
        images: Counter[str] = Counter()
        parents, in_split = defaultdict(set), defaultdict(set)
        for place, size in in_use:
            if len(place.levels) > depth:
                images[name := place.levels[depth]] += size
                parents[name].add(place.levels[:depth])
                in_split[place.split].add(name)
        if len(images) < 2:
            continue
        tested = in_split[TEST] | in_split[VALIDATION]
        is_unseen = len(tested) > 1 and in_split[TRAIN] and not tested & in_split[TRAIN]
        # Classes below another level come again under each of its folders.
        recurs = 2 * sum(size for n, size in images.items() if len(parents[n]) > 1) > images.total()
        is_candidate = not levels or (
            is_complete(images.total(), sum(size for p, size in in_use if not p.left_out))
            and (recurs or all(level.kind == _Kind.PARTS for level in levels))
        )
        kind = _Kind.GROUPS if is_unseen else _kind(list(images))
        levels.append(_Level(depth, sorted(images), kind, is_candidate))
    if in_use and not levels:
        return [_Level(0, [in_use[0][0].levels[0]], _Kind.WORDS, True)]
    return levels


def _kind(names: list[str]) -> _Kind:
    def most(marks: Iterable[object]) -> bool:
        return 2 * sum(map(bool, marks)) > len(names)

    plain = [squeezed(name) for name in names]
    parts = [int(match[1]) for match in map(_PART.fullmatch, plain) if match]
    if len(parts) == len(names) and max(parts) <= len(names):
        return _Kind.PARTS
    if most(re.fullmatch(VIEW_WORDS, p) or means_images(p) or means_masks(p) for p in plain):
        return _Kind.VARIANTS
    if most(map(_CLASS_CODE.fullmatch, plain)):
        return _Kind.WORDS
    if most(map(_GROUP.fullmatch, plain)):
        return _Kind.GROUPS
    # 'A17' beside 'A18' is a code, as is 'TCGA-AB-2803', but '017.Cardinal' is a word.
    patterns = [re.sub(r"\d+", "#", name) for name in plain]
    uses = Counter(patterns)
    is_code = most("#" in p and uses[p] > 1 for p in patterns) or most(map(_CODE.search, plain))
    return _Kind.NUMBERS if is_code else _Kind.WORDS


def _fit(level: _Level, levels: list[_Level]) -> Fit:
    if len(level.names) == 1:
        return Fit.TRIVIAL
    rivals = [other for other in levels if other.is_candidate and other is not level]
    if not level.is_candidate or level.kind == _Kind.PARTS or any(r.beats(level) for r in rivals):
        return Fit.POOR
    return Fit.GOOD if level.kind in (_Kind.WORDS, _Kind.NUMBERS) else Fit.FAIR


def _source(labels: Mapping[str, str]) -> str:
    name, label = next(iter(labels.items()))
    folder = folder_of(name)
    last = max(range(len(folder)), key=lambda n: (label == folder[n], label in folder[n], n))
    return f"folders such as {'/'.join(folder[: last + 1])}/"


def _repeated_variants(
    key: str,
    labels: Mapping[str, str],
    places: Mapping[Folder, Place],
    classes: _Level,
    levels: list[_Level],
) -> StackfoldError | None:
    """color/ and grayscale/ with the same file names are one set twice. Few want both."""
    for level in levels:
        if level.depth >= classes.depth or level.kind != _Kind.VARIANTS:
            continue
        variants = [name for name in level.names if not means_masks(name)]
        found_in = defaultdict(set)
        for name, label in labels.items():
            if (variant := places[folder_of(name)].levels[level.depth]) in variants:
                found_in[label, Path(name).stem].add(variant)
        if 4 * sum(len(found) > 1 for found in found_in.values()) > len(found_in):
            options = [
                " ".join(f'--exclude "{other}/"' for other in variants if other != variant)
                + f": only {variant}/"
                for variant in variants[:5]
            ]
            return StackfoldError(
                f"The folders {some(variants)} hold versions of the same images. Choose one:\n  "
                + "\n  ".join([*options, f'--labels-from "{key}": all of them'])
            )
    return None
