"""Scores a trained stack on labelled images that are not its run's."""

from collections.abc import Sequence

from ..data.dataset import Exclusion, Row
from ..data.held_out import select_held_out
from ..data.related.index import TrainingIndex
from ..errors import StackfoldError, some
from ..evaluation.results import Scores
from ..evaluation.scoring import LabelledFeatures, score_test_set
from ..settings.splits import SplitSettings
from ..store.model import ModelFiles
from .predictor import Predictor


def score_new_data(
    predictor: Predictor, files: ModelFiles, listed: Sequence[Row], guess_groups: bool
) -> tuple[Scores, list[Exclusion]]:
    """Images that the model was trained on, and those of their groups, are left out."""
    index = TrainingIndex.restore(files.training_index.read())
    held_out = select_held_out(listed, index, SplitSettings(), predictor.decoding, guess_groups)
    rows, classes, task = held_out.rows, predictor.classes, predictor.stack.task
    labels = [row.label for row in rows]
    if unknown := sorted(set(task.classes_in(labels)) - set(classes)):
        raise StackfoldError(
            f"The model was not trained on these classes: {some(map(repr, unknown))}. "
            "Check their spelling, or leave their images out."
        )
    truth, groups = task.encode(labels, classes), [row.group for row in rows]
    features = predictor.meta_features([row.path for row in rows])
    data = LabelledFeatures(truth, held_out.units, features, held_out.has_relative, groups)
    return score_test_set(predictor.stack, data, held_out.grouping).scores, held_out.left_out
