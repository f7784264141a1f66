"""Reads a subject's word and number anywhere in a name, as in slice_3_patient_7.png."""

import re
from collections.abc import Iterable
from typing import NamedTuple

#: A person's number holds throughout the data. The others may be counted anew within a person.
_PERSONS = "patient|pat|pid|mrn|subject|subj|sub(?=-)|participant|donor"
_OTHERS = (
    "video|vid|clip|sequence|seq|scene|track|person|case|lesion|study|series|exam|session|"
    "slide|wsi|specimen|animal|mouse|plant|wafer"
)
_SUBJECT = re.compile(
    rf"(?<![a-z])(?:({_PERSONS})|({_OTHERS}))(?: ?|[_#.-])(?:(?:id|no|nr)[ _#.-]?)?"
    r"(?:(?<![a-z])([a-z]))?0*(\d+)"
)
#: Counts the images of one subject.
_COUNTER = re.compile(
    r"(?<![a-z])(frame|slice|tile|patch|crop|view|shot|aug|img|image)[ _-]?\d"
    r"|(?<![^\W_])[ftz]\d+(?![^\W_])"
    r"|^\d+[ _-](video|clip)[ _-]?\d+$"
)


class Subject(NamedTuple):
    word: str
    number: str
    is_person: bool

    @property
    def name(self) -> str:
        return self.word + self.number


def subjects_in(names: Iterable[str]) -> list[Subject]:
    """The subjects in a file's folders and stem, in their order."""
    return [
        Subject(person or other, letter + number, bool(person))
        for person, other, letter, number in _SUBJECT.findall(_spaced("/".join(names)))
    ]


def before_counter(stem: str) -> str:
    """Cut a stem where a counter comes ahead of its subject: frame1_video7 is not of 'frame1'."""
    spaced = _spaced(stem)
    subject = _SUBJECT.search(spaced)
    counter = subject and _COUNTER.search(spaced)
    if subject and counter and counter.start() < subject.start():
        return spaced[: counter.start()]
    return stem


def ends_in_a_person(name: str) -> bool:
    """Whether it ends in a person's number, which may be abbreviated as in p17 or s_04."""
    return bool(re.search(rf"(?<![a-z])({_PERSONS}|person|case|pt?|s|id)[\W_]?\d+$", _spaced(name)))


def _spaced(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
