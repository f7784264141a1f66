"""Finds the columns of a table that identify a patient, a lesion, a part or a sender."""

import re
from collections.abc import Sequence

from ..dataset import Row
from ..fields import is_column
from ..sources.names import squeezed
from .clues import Clue, Group, rows_by_key
from .keys import cell_value

_ID = "(ids?|uu?id|identifier|no|nr|num|number|code|key|name|idx|index|hash|ref|reference)"
#: A person's number in some register. A 'hospital_id' names the hospital instead.
_REGISTERED = (
    "(record|chart|nhs|hospital|clinic|medical|health|insurance|security|registration|account)"
    "(no|nr|num|number|ref)"
)
#: What a header may end in, the surest first.
_SUBJECTS = (
    "patient|^pat|^pid|^mrn|subject|^subj|person|participant|individual|donor|"
    "sender|user|author|owner|uploader|photographer|contributor|customer|writer|signer|driver|"
    "paciente|paziente",
    "lesion|case|study|series|exam|accession|scan|slide|wsi|specimen|sample|part|serial|video|"
    "clip|sequence|^seq|track|session|visit|scene|group|position|plant|tree|leaf|object|item|"
    "animal|mouse|product|wafer|module|^lot|batch|original|parent|encounter|admission|episode|"
    f"recording|{_REGISTERED}|"
    "(source|src|orig(in(al)?)?|parent|base)(image|img|photo|picture|file|path|document)",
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
#: Even a few of these are subjects, where a few batches or positions are not.
_NEVER_A_KIND = re.compile("video|clip|recording|lesion|case|slide|specimen")


def column_clues(rows: Sequence[Row]) -> list[Clue]:
    """One clue for each identifying column: the surest first, and then the coarsest."""
    found = []
    for header in filter(is_column, dict.fromkeys(name for row in rows for name in row.fields)):
        cells = [row.fields.get(header, "") for row in rows]
        by_value = rows_by_key(map(cell_value, cells))
        by_value.pop("", None)
        rank = _rank(header, list(by_value))
        if rank is not None:
            groups = [Group(cells[members[0]].strip(), members) for members in by_value.values()]
            clue = Clue(f"the column '{header}'", groups, header, names_a_subject(header))
            found.append((rank, len(groups), clue))
    return [clue for *_, clue in sorted(found, key=lambda entry: entry[:2])]


def names_a_subject(header: str) -> bool:
    """Whether the header alone says that its column identifies something."""
    return not _names_a_property(header) and _subject_rank(header) is not None


def _rank(header: str, values: list[str]) -> int | None:
    """How sure a sign the column is, from 0 for the surest. None if it is no sign."""
    if _names_a_property(header) or len(values) < 2:
        return None
    rank = _subject_rank(header)
    has_id_header = bool(_words(header)) and _words(header)[-1] in ("id", "uid", "uuid", "ref")
    are_numbered = all(re.search(r"\d", value) for value in values)
    fewest = 3 if _NEVER_A_KIND.search(squeezed(header)) else _FEWEST_IDS
    is_sure = rank is not None and (has_id_header or are_numbered) and len(values) >= fewest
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
    if re.search(f"(({_SUBJECTS[0]}){_ID}|{_REGISTERED})$", squeezed(header)):
        return False
    return any(map(_PROPERTIES.fullmatch, words))


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())
