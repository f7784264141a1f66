"""A cascade of simulated members."""

from dataclasses import replace

import numpy as np
import pytest
from simulation import fitted, simulate

from stackfold.settings.meta import MetaSettings
from stackfold.stacking.fitting import fit_stack
from stackfold.stacking.records import MetaRecord, Timings
from stackfold.stacking.stack import Stack
from stackfold.tasks import MULTILABEL

SKILLS = {"slow": 2.0, "middling": 1.8, "quick": 1.8}
LATENCIES = {"slow": 50.0, "middling": 15.0, "quick": 4.0}


def lazily(stack, features):
    """Its predictions from only those members that each image needs, and their mean time."""
    known = {name: np.full_like(p, 0.25) for name, p in features.members.items()}
    rows, time = np.arange(len(features)), 0.0
    for stage, names in enumerate(stack.stages):
        if stage:
            rows = rows[stack.passes_on(stage - 1, replace(features, members=known))[rows]]
        for name in names:
            known[name][rows] = features.members[name][rows]
            time += LATENCIES[name] * len(rows) / len(features)
    return stack.predict(replace(features, members=known)), time


@pytest.fixture(scope="module")
def new():
    return simulate(1, SKILLS, n_rows=10_000)


def test_it_is_quicker_nearly_as_right_and_still_calibrated(new):
    oof = simulate(0, SKILLS, n_rows=1000)
    whole, stack = (fitted(oof, LATENCIES, learner="tied", cascade=on) for on in (False, True))
    record = MetaRecord.model_validate_json(stack.record.model_dump_json())
    found, time = lazily(Stack.restore(record, stack.arrays()), new.features)
    np.testing.assert_array_equal(found.probabilities, stack.predict(new.features).probabilities)

    assert stack.stages[0] == ("quick",)
    assert sum(LATENCIES.values()) / time == pytest.approx(record.cascade.speedup, rel=0.2)
    assert record.cascade.speedup > 2
    hits = found.labels == new.labels
    assert hits.mean() > (whole.predict(new.features).labels == new.labels).mean() - 0.006
    assert found.confidence.mean() == pytest.approx(hits.mean(), abs=0.015)


def test_its_recall_sets_and_accepted_answers_hold(new):
    goals = {"positive": "b", "recall": 0.97, "accept": 0.99}
    stack = fitted(
        simulate(0, SKILLS, n_rows=3000), LATENCIES, learner="tied", cascade=True, **goals
    )
    assert stack.record.cascade
    found = stack.predict(new.features, 0.95)
    assert (found.labels[new.labels == 1] == 1).mean() > 0.96
    assert (found.labels == new.labels)[~found.refer].mean() > 0.988
    assert 0.94 < found.sets[np.arange(len(new.labels)), new.labels].mean() < 0.98


def test_an_image_is_judged_unfamiliar_by_the_members_that_ran_for_it(new):
    def at_distances(rows, **far):
        rng = np.random.default_rng(len(rows.labels))
        distances = {name: rng.random(len(rows.labels)) + far.get(name, 0) for name in SKILLS}
        return replace(rows, features=replace(rows.features, distances=distances))

    stack = fitted(at_distances(simulate(0, SKILLS)), LATENCIES, learner="mean", cascade=True)
    assert 0.003 < stack.predict(at_distances(new).features).unfamiliar.mean() < 0.02
    assert stack.predict(at_distances(new, quick=9).features).unfamiliar.all()
    flags = stack.predict(at_distances(new, slow=9, middling=9).features).unfamiliar
    passed_on = stack.passes_on(0, new.features)
    assert (flags[passed_on].all(), flags[~passed_on].mean() < 0.03) == (True, True)


def test_1_a_folds_labels_do_not_reach_its_own_thresholds():
    oof, settings = simulate(0, SKILLS), MetaSettings(learner="mean", cascade=True)
    own = oof.folds == 0
    other = replace(oof, labels=np.where(own & (np.arange(800) < 100), 0, oof.labels))
    a, b = (fit_stack(rows, settings, timings=Timings(members=LATENCIES)) for rows in (oof, other))
    assert a.stack.stages == b.stack.stages != (tuple(SKILLS),)
    np.testing.assert_array_equal(a.held_out[own], b.held_out[own])
    assert np.abs(a.held_out[~own] - b.held_out[~own]).max() > 0.01


def test_the_last_stage_may_be_any_learner_with_image_features(new):
    def described(rows):
        features = replace(rows.features, image_features=rows.labels[:, None] % 2.0)
        return replace(rows, features=features)

    oof, rows = described(simulate(0, SKILLS, n_rows=200)), described(new.take(np.arange(200)))
    options = {"learner": "tree", "image_features": True}
    whole, stack = (fitted(oof, LATENCIES, cascade=on, **options) for on in (False, True))
    last = np.all([stack.passes_on(k, rows.features) for k in range(len(stack.stages) - 1)], axis=0)
    ours, theirs = lazily(stack, rows.features)[0], whole.predict(rows.features)
    assert 0 < last.mean() < 1
    np.testing.assert_array_equal(ours.probabilities[last], theirs.probabilities[last])


def test_it_serves_several_labels_too(new):
    def tagged(rows):
        return replace(rows, labels=np.eye(4, dtype=np.int8)[rows.labels], task=MULTILABEL)

    stack = fitted(tagged(simulate(0, SKILLS, n_rows=400)), LATENCIES, learner="mean", cascade=True)
    found, time = lazily(stack, new.features)
    assert time < 0.8 * sum(LATENCIES.values())
    assert MULTILABEL.credit(tagged(new).labels, found.labels).value > 0.9


def test_where_nothing_is_saved_the_stack_stays_whole(caplog):
    oof = simulate(0, {"slow": 2.0, "quick": 0.1})
    stack = fitted(oof, {"slow": 5.0, "quick": 4.0}, cascade=True)
    assert (stack.record.cascade, stack.stages) == (None, (("slow",),))
    assert "No cascade" in caplog.text


def test_a_latency_limit_counts_decoding_and_the_meta_learner():
    def record(decoding):
        timings = Timings(members=LATENCIES, decoding=decoding)
        settings = MetaSettings(learner="mean", max_latency=69)
        return fit_stack(simulate(0, SKILLS), settings, timings=timings).stack.record

    # The three members take exactly the limit, so the meta-learner's time is too much.
    assert len(record(0).inputs) == 2
    assert record(30).inputs == ("middling", "quick")
    assert 49 < record(30).latency.total(("middling", "quick")) <= 69
