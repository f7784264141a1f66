"""Mistakes that the user can fix, and the phrases that describe them."""

import difflib
from collections.abc import Iterable


class StackfoldError(ValueError):
    """A problem with the user's input. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Say that `name` is no `kind`, and point to the nearest one that is."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return f"Unknown {kind} '{name}'. {advice}"


def some(items: Iterable[object], limit: int = 5) -> str:
    """List the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def count(number: int, noun: str, plural: str = "") -> str:
    """'1 image', '1,200 images'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def install_hint(extra: str) -> str:
    return f'run pip install ".[{extra}]" in your copy of the stackfold repository'
