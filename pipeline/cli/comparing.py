"""The command `compare`."""

from argparse import Namespace
from pathlib import Path

from ..errors import StackfoldError
from ..evaluation.comparison import ModelComparison
from ..inference.comparing import Comparer
from ..report.comparison import sentences
from ..settings.layers import merged
from .common import layers, open_model
from .parser import flag
from .scoring import list_new_data


def compare(arguments: Namespace) -> None:
    model = open_model(arguments)
    if arguments.data:
        if not arguments.others:
            raise StackfoldError("With --data, name another run or a bundle to compare with.")
        rows, settings = list_new_data(arguments, model)
        comparer = Comparer.on_data(model, rows, settings.guesses_groups)
    elif unused := list(merged(layers(arguments))):
        raise StackfoldError(f"{flag(unused[0])} needs --data.")
    else:
        comparer = Comparer.on_test_set(model)
    found = [_against(comparer, other) for other in arguments.others]
    found = found or [comparer.against_version(comparer.previous_version())]
    print("\n\n".join("\n".join(sentences(comparison)) for comparison in found))


def _against(comparer: Comparer, other: Path) -> ModelComparison:
    if other.exists() or not str(other).isdecimal():
        return comparer.against_model(other)
    for version in comparer.versions():
        if version.number == int(str(other)):
            return comparer.against_version(version)
    raise StackfoldError(f"There is no version {other}. 'stackfold status' lists the versions.")
