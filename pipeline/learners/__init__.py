"""The registry of learners. Each module lists its own in `LEARNERS`."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from ..errors import StackfoldError, unknown_name
from ..tasks import SINGLE, Task
from .base import Learner
from .per_label import for_task

__all__ = ["ALL", "AUTO", "for_task", "get", "registry"]

#: Not learners, but ways to choose one: from a short list, or from the whole registry.
AUTO = "auto"
ALL = "all"

# Each learner's module, simplest learner first.
_MODULES = {
    "mean": "blends",
    "weighted": "blends",
    "vote": "blends",
    "tied": "tied",
    "logreg": "logistic",
    "kernel_ridge": "kernel",
    "logreg_kernel": "kernel",
    "xgboost": "boosting",
    "lightgbm": "classifiers",
    "mlp": "classifiers",
    "random_forest": "classifiers",
    "svm": "classifiers",
    "tree": "classifiers",
    "knn": "classifiers",
    "bagging": "resampling",
    "balanced_bagging": "resampling",
    "adaboost": "resampling",
}


class _Registry(Mapping[str, Learner]):
    """Imports a module only when its learner is asked for: scikit-learn takes a second to load."""

    def __getitem__(self, name: str) -> Learner:
        module = import_module(f".{_MODULES[name]}", __name__)
        return {learner.name: learner for learner in module.LEARNERS}[name]

    def __contains__(self, name: object) -> bool:
        return name in _MODULES

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


def registry() -> Mapping[str, Learner]:
    """Every learner, by name."""
    return _Registry()


def get(name: str, task: Task = SINGLE) -> Learner:
    if name not in registry():
        raise StackfoldError(unknown_name("learner", name, [*registry(), AUTO, ALL]))
    return for_task(registry()[name], task)
