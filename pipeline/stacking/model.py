"""The fitted second level: a learner, its calibration and its decision rule."""

from dataclasses import dataclass, replace

import numpy as np

from .. import learners
from ..errors import StackfoldError, unknown_name
from ..learners import metrics
from ..learners.base import Learner, Model
from ..learners.blends import Blend
from ..learners.tied import TiedModel
from ..settings.meta import MetaSettings
from ..store.model import MetaChoice
from . import selection
from .features import MetaFeatures, OutOfFold


@dataclass(frozen=True)
class MetaModel:
    choice: MetaChoice
    model: Model

    def predict_proba(self, evidence: MetaFeatures) -> np.ndarray:
        features = evidence.matrix(self.choice.inputs, self.choice.image_features)
        return selection.tempered(self.model.predict_proba(features), self.choice.temperature)


@dataclass(frozen=True)
class Fitted:
    meta: MetaModel
    #: Its cross-validated probabilities for the training rows.
    held_out: np.ndarray
    #: What trying each learner took.
    seconds: dict[str, float]


def check_settings(settings: MetaSettings, classes: tuple[str, ...]) -> None:
    if settings.recall and settings.positive is None:
        raise StackfoldError("--recall needs --positive, with the class that is to be found.")
    if settings.positive is not None and settings.positive not in classes:
        raise StackfoldError(unknown_name("class", str(settings.positive), classes))
    named = learners.registry().get(settings.learner)
    if settings.image_features and named and named.only_combines:
        raise StackfoldError(
            f"{named.name} only combines probabilities, so it cannot use image features. "
            "Pass --learner auto, or --no-image-features."
        )


def fit_meta(oof: OutOfFold, settings: MetaSettings, own_learner: Learner | None = None) -> Fitted:
    inputs = list(settings.combine or oof.evidence.members)
    if own_learner is None and settings.learner in (learners.AUTO, learners.ALL):
        inputs = [inputs[index] for index in selection.useful_members(oof.problem(inputs))]
        problem = oof.problem(inputs, settings.image_features)
        trials = selection.compare(problem, oof.folds, settings)
        chosen = selection.simplest_unbeaten(trials, problem, settings.metric)
        chosen = selection.calibrated(chosen, oof.labels, settings.metric)
    else:
        learner = own_learner or learners.get(settings.learner)
        problem = oof.problem(inputs, settings.image_features)
        chosen = selection.try_learner(learner, problem, oof.folds, settings)
        trials = [chosen]

    model = chosen.learner.fit(problem, chosen.parameters)
    if isinstance(model, Blend | TiedModel) and model.weights.any():
        # A member without weight need not be run to predict.
        inputs = [name for name, weight in zip(inputs, model.weights, strict=True) if weight]
        model = replace(model, weights=model.weights[model.weights > 0])

    leaderboard = [
        {"learner": trial.learner.name}
        | metrics.score(oof.labels, trial.held_out, trial.rule.decide(trial.held_out))
        for trial in sorted(trials, key=lambda trial: -trial.merit(settings.metric, oof.labels))
    ]
    choice = MetaChoice(
        learner=chosen.learner.name,
        parameters=chosen.parameters,
        inputs=tuple(inputs),
        image_features=settings.image_features and not chosen.learner.only_combines,
        temperature=chosen.temperature,
        rule=chosen.rule.with_recall(settings, oof.classes, oof.labels, chosen.held_out),
        leaderboard=leaderboard,
    )
    seconds = {trial.learner.name: trial.seconds for trial in trials}
    return Fitted(MetaModel(choice, model), chosen.held_out, seconds)
