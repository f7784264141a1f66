"""Finds the columns of a table that identify a patient, a lesion, a part or a sender."""

import re
from collections.abc import Sequence

from ..dataset import Row
from ..sources.names import squeezed
from .clues import Clue, Group, rows_by_key
from .keys import cell_value

_ID = "(ids?|uu?id|identifier|no|nr|num|number|code|key|name|idx|index|hash)"
#: What a header may end in, the surest first.
_SUBJECTS = (
    "patient|^pat|^pid|^mrn|subject|^subj|person|participant|individual|donor|"
    "sender|user|author|owner|uploader|photographer|contributor|customer|writer|signer|driver",
    "lesion|case|study|series|exam|accession|scan|slide|wsi|specimen|sample|part|serial|video|"
    "clip|sequence|^seq|track|session|visit|scene|group|position|plant|tree|leaf|object|item|"
    "animal|mouse|product|wafer|module|^lot|batch|original|parent",
)
#: Words that make a column a property of an image. Images that share one are not related by it.
_PROPERTIES = re.compile(
    "(sex|gender|age|race|ethnicity|site|hospital|cent(er|re)|clinic|institution|country|region|"
    "annotator|rater|reader|labell?er|grader|reviewer|doctor|radiologist|severity|grade|stage|"
    "score|level|label|(sub|super)?(class|category|type)|target|diagnosis|dx|icd|finding|species|"
    "breed|colou?r|width|height|size|weight|count|date|time|year|view|body|anatom(y|ical)|"
    "device|scanner|camera|model|licen[cs]e|split|fold|is|has|n|of)s?"
)
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d_])[\w./-]+")
#: Unless its header names a person, a column with fewer values than this is a property. Ids get
#: more benefit of the doubt than plain words, or than codes under a header that says nothing.
_FEWEST_IDS, _FEWEST_OTHERS = 5, 10


def column_clues(rows: Sequence[Row]) -> list[Clue]:
    """One clue for each identifying column: the surest first, and then the coarsest."""
    found = []
    for header in dict.fromkeys(header for row in rows for header in row.columns):
        cells = [row.columns.get(header, "") for row in rows]
        by_value = rows_by_key(map(cell_value, cells))
        by_value.pop("", None)
        rank = _rank(header, list(by_value))
        if rank is not None:
            groups = [Group(cells[members[0]].strip(), members) for members in by_value.values()]
            found.append((rank, len(groups), Clue(f"the column '{header}'", groups, header)))
    return [clue for *_, clue in sorted(found, key=lambda entry: entry[:2])]


def names_a_subject(header: str) -> bool:
    """Whether the header alone says that its column identifies something."""
    return not _names_a_property(header) and _subject_rank(header) is not None


def _rank(header: str, values: list[str]) -> int | None:
    """How sure a sign the column is, from 0 for the surest. None if it is no sign."""
    if _names_a_property(header) or len(values) < 2:
        return None
    rank = _subject_rank(header)
    has_id_header = bool(_words(header)) and _words(header)[-1] in ("id", "uid", "uuid")
    are_numbered = all(re.search(r"\d", value) for value in values)
    is_sure = rank is not None and (has_id_header or are_numbered) and len(values) >= _FEWEST_IDS
    if rank == 0 or is_sure:
        return rank
    is_likely = rank is not None or has_id_header or all(map(_CODE.fullmatch, values))
    return len(_SUBJECTS) if is_likely and len(values) >= _FEWEST_OTHERS else None


def _subject_rank(header: str) -> int | None:
    for rank, subjects in enumerate(_SUBJECTS):
        pattern = f"({subjects})s?(instance)?{_ID}?$"
        # The second form reads 'id_patient' as 'patient_id'.
        if any(re.search(pattern, re.sub(start, "", squeezed(header))) for start in ("^", "^id")):
            return rank
    return None


def _names_a_property(header: str) -> bool:
    """'patient_age' and 'age_group' do, but 'site_patient_id' does not."""
    words = _words(header)
    if re.search(f"({_SUBJECTS[0]}){_ID}$", squeezed(header)):
        return False
    return any(map(_PROPERTIES.fullmatch, words))


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())
