"""Works out what each column of a table is for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import StackfoldError, some, unknown_name
from ...settings.data import DataSettings
from .names import split_named, squeezed

# Within each role, the first group of names that the table has is the one that counts.
_USUAL = {
    "image": (
        "image",
        "path|filepath|imagepath|imgpath",
        "file|filename|fname|imagefile|imagefilename|imagename|imgname|img|photo|picture|images",
        "imageid|imgid|fileid|photoid|idcode",
        "id",
        "name",
    ),
    "label": (
        "label",
        "labels|labelname|class|classname|category|target|diagnosis|dx|species|breed",
        "classid|labelid|categoryid|y",
    ),
    "split": ("split", "subset|set|partition|usage|datasplit|dataset", ".*(split|train|test).*"),
    "fold": ("fold", "kfold|cvfold|foldid"),
}
_GROUP_WORDS = (
    "group|patient|subject|person|sender|user|author|case|study|lesion|slide|part|serial|^lot|"
    "batch|video|site|id$"
)
_ON, _OFF = {"1", "1.0", "1,0", "true"}, {"0", "0.0", "0,0", "false", ""}


def header_score(cells: list[str], settings: DataSettings, labelled: bool) -> int:
    def has(role: str, given: str | None) -> bool:
        pattern = re.escape(squeezed(given)) if given else "|".join(_USUAL[role])
        return any(re.fullmatch(pattern, squeezed(cell)) for cell in cells)

    is_wide = sum(map(bool, cells)) > 1
    if not has("image", settings.image_column) or (labelled and not is_wide):
        return 0
    return 1 + is_wide + has("label", settings.label_column)


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    lines: list[int]
    rows: list[list[str]]

    def values(self, column: int | None) -> list[str]:
        return ["" if column is None else row[column] for row in self.rows]

    def named(self, name: str) -> int:
        for same in (lambda cell: cell == name, lambda cell: squeezed(cell) == squeezed(name)):
            if found := [index for index, cell in enumerate(self.header) if same(cell)]:
                return self._only(found, f"called '{name}'", "Rename one.")
        raise StackfoldError(
            f"{self.path}: {unknown_name('column', name, filter(None, self.header))}"
        )

    def find(self, role: str, given: str | None = None) -> int | None:
        if given:
            return self.named(given)
        for pattern in _USUAL[role]:
            found = [
                i for i, cell in enumerate(self.header) if re.fullmatch(pattern, squeezed(cell))
            ]
            if role == "split" and pattern != "split":
                # A column called 'set' may be about anything.
                found = [i for i in found if self._holds_only(i, split_named)]
            if role == "image":  # A one-hot class may be called 'photo'.
                found = [i for i in found if len(self.rows) <= 2 or not self._is_flag(i)]
            if found:
                advice = (
                    f"Choose with --{role}-column." if role in ("image", "label") else "Keep one."
                )
                return self._only(found, f"that could be the {role}", advice)
        return None

    def missing(self, role: str) -> StackfoldError:
        return StackfoldError(
            f"{self.path} has no {role} column. Its header is: {some(self.header, 12)}. Call the "
            f"column '{role}' in a header row, or name it with --{role}-column."
        )

    def one_hot_columns(self, used: Sequence[int | None]) -> list[int]:
        flags = [
            i for i, name in enumerate(self.header) if name and i not in used and self._is_flag(i)
        ]
        return flags if len(flags) > 1 else []

    def is_one_hot(self, columns: Sequence[int]) -> bool:
        return all(sum(row[i].lower() in _ON for i in columns) == 1 for row in self.rows)

    def one_hot_labels(self, columns: Sequence[int]) -> list[str]:
        labels = []
        for line, row in zip(self.lines, self.rows, strict=True):
            marked = [self.header[column] for column in columns if row[column].lower() in _ON]
            if len(marked) > 1:
                raise StackfoldError(
                    f"{self.path}, line {line}, has several labels: {some(marked)}. Multi-label "
                    "data is not supported: give each image one class."
                )
            labels.append(marked[0] if marked else "")
        return labels

    def group_like(self, used: Sequence[int | None]) -> list[str]:
        """Unused columns whose values repeat, as ids of patients or parts would."""
        found = []
        for column, name in enumerate(self.header):
            values = [value for value in self.values(column) if value]
            distinct = set(values)
            if column in used or not name or not 2 < len(distinct) < len(values):
                continue
            if re.search("label|class|category", squeezed(name)):
                continue
            # Without a telling name, plain numbers are more likely ages or sizes.
            are_codes = all(re.fullmatch(r"[^\W\d]+[-_ ]?\d[\w-]*", value) for value in distinct)
            if are_codes or re.search(_GROUP_WORDS, squeezed(name)):
                found.append(name)
        return found

    def _holds_only(self, column: int, accepts: Callable[[str], object]) -> bool:
        values = set(self.values(column)) - {""}
        return bool(values) and all(map(accepts, values))

    def _is_flag(self, column: int) -> bool:
        return self._holds_only(column, lambda value: value.lower() in _ON | _OFF)

    def _only(self, found: list[int], description: str, advice: str) -> int:
        if any(self.values(column) != self.values(found[0]) for column in found):
            names = some(self.header[column] for column in found)
            raise StackfoldError(
                f"{self.path} has several columns {description}: {names}. {advice}"
            )
        return found[0]
