"""Chooses the forms of the members that give the most within a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..members import kinds
from ..members.job import MemberJob
from ..settings.members import Member

# A stack is as good as its best member, and each further one adds this share of its own gain.
_SHARE_OF_OTHERS = 0.15
_NEARLY_AS_QUICK = 1.2


@dataclass(frozen=True)
class Option:
    member: Member
    seconds: float
    #: A rough figure for how good it is. Only the ratios between options matter.
    gain: float


def forms_of(job: MemberJob) -> list[tuple[Member, float]]:
    """The member as it is wanted, and cheaper forms of it, each with its gain."""
    forms = [(job.member, 1.0), *kinds.of(job.record).cheaper_forms(job)]
    return [(member, share * (job.spec.priority if job.spec else 1)) for member, share in forms]


def choose(options: Sequence[Sequence[Option]], seconds: float) -> list[Option]:
    """At most one option for each member, the best first. Empty if nothing fits."""
    stacks = [
        [
            leader,
            *_fill(
                [*options[:index], *options[index + 1 :]], seconds - leader.seconds, leader.gain
            ),
        ]
        for index, forms in enumerate(options)
        for leader in forms
        if leader.seconds <= max(seconds, 0)
    ]
    return max(stacks, key=_gain_of, default=[])


def quickest(options: Sequence[Sequence[Option]], fixed_seconds: float) -> Option:
    """The best of the options that make a run nearly as quick as it can be."""
    every = [option for forms in options for option in forms]
    soon = _NEARLY_AS_QUICK * (min(option.seconds for option in every) + fixed_seconds)
    quick = (option for option in every if option.seconds + fixed_seconds <= soon)
    return max(quick, key=lambda option: (option.gain, -option.seconds))


def _gain_of(stack: Sequence[Option]) -> float:
    return stack[0].gain + _SHARE_OF_OTHERS * sum(option.gain for option in stack[1:])


def _fill(options: Sequence[Sequence[Option]], seconds: float, most_gain: float) -> list[Option]:
    """Add or improve one member at a time, always by the step that gains most for its time."""
    chosen: dict[int, Option] = {}
    while True:
        spare = max(seconds - sum(option.seconds for option in chosen.values()), 0)
        steps = []
        for index, forms in enumerate(options):
            had, spent = (chosen[index].gain, chosen[index].seconds) if index in chosen else (0, 0)
            steps += [
                ((option.gain - had) / max(option.seconds - spent, 1e-6), index, option)
                for option in forms
                if had < option.gain <= most_gain and option.seconds - spent <= spare
            ]
        if not steps:
            return sorted(chosen.values(), key=lambda option: option.seconds / option.gain)
        _, index, best = max(steps, key=lambda step: step[0])
        chosen[index] = best
