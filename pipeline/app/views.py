"""What the review page is told. Only this module decides who hears the model's opinion."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from fastapi import HTTPException
from pydantic import BaseModel, Field

from ..data.dataset import TEST, TRAIN
from ..inference.explain import explain
from ..utils.hashing import is_unchanged
from . import pictures
from .catalog import Item, Opinion, as_labels
from .guessing import SCORE_LABELS
from .labelling import COLUMNS
from .labels import Images
from .pointing import Marks
from .serve import as_answer
from .session import Session

_N_SIMILAR = 6
_N_LIKELIEST = 5


class Selection(BaseModel):
    """Which images to list. Every part that is given must hold."""

    among: Literal[
        "all", "suspects", "doubts", "unlabelled", "untested", "train", "test", "chosen"
    ] = "all"
    label: str = ""
    group: str = ""
    #: A cell of the confusion matrix.
    row: str = ""
    column: str = ""


class BatchRequest(BaseModel):
    size: int = Field(ge=1, le=200)
    #: The label to find images of, if the user has asked for one.
    guess: str | None = None
    #: Of the last batch: the label for which each image was unticked, or the images if skipped.
    wrong: dict[str, str] = {}
    passed: list[str] = []


def item_of(images: Images, key: str) -> Item:
    if key not in images.items:
        raise HTTPException(404, "There is no such image. Reload the page.")
    return images.items[key]


def file_of(images: Images, key: str) -> Path:
    """One that has changed since training is refused, since it may now hold any other image."""
    item = item_of(images, key)
    if item.digest and not is_unchanged(Path(item.path), item.digest):
        raise HTTPException(404, "The file is gone, or has changed since training.")
    return Path(item.path)


class Views:
    """The session as it stands during one request."""

    def __init__(self, session: Session) -> None:
        self._session, self._pool = session, session.pool
        self._labels = labels = session.labels()
        self._images, self._catalog = labels.images, labels.images.catalog

    def overview(self) -> dict[str, Any]:
        session, catalog, labels, pool = self._session, self._catalog, self._labels, self._pool
        return {
            "run": session.run.name,
            "version": catalog.version,
            "score": catalog.score,
            "is_trained": catalog.is_trained,
            "is_multilabel": labels.task.has_several,
            "classes": labels.classes,
            "has_test_set": catalog.has_test_set,
            "is_from_python": catalog.is_from_python,
            "n_suspects": len(self._undecided(catalog.suspects)),
            "n_pending": labels.n_pending + session.n_marked,
            "pool": pool
            and {
                "task": pool.task,
                "error": pool.error,
                "n_files": pool.n_files,
                "n_read": pool.n_read,
                "n_open": len(labels.unlabelled(pool.readings.copy())),
                "n_refused": len(self.refused()),
            },
            "labelling": session.labelling and self._test_progress(),
            "retraining": session.retraining and session.retraining.status(),
        }

    def facets(self) -> dict[str, Any]:
        """What can be browsed by. The largest groups come first."""
        sizes = Counter(item.group for item in self._images.items.values() if item.group)
        return {"groups": sizes.most_common(), "confusion": self._catalog.confusion()}

    def keys(self, wanted: Selection) -> list[str]:
        """The order of test images never depends on an opinion, since that would give it away."""
        catalog, labels, items, among = (
            self._catalog,
            self._labels,
            self._images.items,
            wanted.among,
        )
        keys: Iterable[str]
        if wanted.row:
            keys = catalog.in_cell(wanted.row, wanted.column)
        elif among == "unlabelled":
            keys = self._session.guesses().ranked()
        elif among == "untested":
            keys = self._untested()
        elif among in ("suspects", "doubts"):
            keys = self._undecided(catalog.suspects if among == "suspects" else catalog.ranking)
        elif among == "chosen":
            keys = reversed(labels.made)
        else:
            labelled = catalog.items | labels.made
            keys = (key for key in labelled if among in ("all", self._side(key)))
        if wanted.group:
            keys = (key for key in keys if items[key].group == wanted.group)
        if wanted.label:
            keys = (key for key in keys if wanted.label in labels.task.parts(labels.of(key)))
        return list(keys)

    def batch(self, asked: BatchRequest) -> dict[str, Any]:
        session, overview = self._session, self.overview()
        session.untick(asked.wrong)
        session.passed.update(asked.passed)
        guesses = session.guesses()
        guess, keys = guesses.batch(asked.size, asked.guess, session.passed)
        if not keys:  # Those that were skipped have another turn.
            session.passed.clear()
            guess, keys = guesses.batch(asked.size, None, session.passed)
        now, is_scored = Views(session), session.labelling and not overview["labelling"]["n_needed"]
        trained = guesses.labels.on_side(is_tested=False).values()
        sizes = Counter(name for label in trained for name in self._labels.task.parts(label))
        by_class = [(name, sizes[name]) for name in guesses.labels.classes]
        return {
            "guess": guess,
            "images": list(map(now.card, guesses.labels.unlabelled(keys))),
            "progress": {"sizes": by_class, **(guesses.score() if is_scored else {})},
            "overview": overview,
        }

    def refused(self) -> list[tuple[str, str]]:
        """The folder's files that are not offered, each with the reason."""
        items, refusals = self._images.items, self._pool.refusals.copy() if self._pool else {}
        return [(items[key].id, reason) for key, reason in refusals.items() if key in items]

    def table(self) -> Iterator[Sequence[str]]:
        """Every label, in a form that `stackfold run --data` reads."""
        yield COLUMNS
        for key in self.keys(Selection()):
            item = self._images.items[key]
            if (label := self._labels.of(key)) and not item.refusal:
                yield item.path, label, self._side(key), item.group

    def card(self, key: str) -> dict[str, Any]:
        item = item_of(self._images, key)
        return {
            "key": key,
            "id": item.id,
            "split": item.split,
            "group": item.group,
            "label": self._labels.of(key),
            "in_data": self._labels.in_data(key),
            "chosen": self._labels.chosen.get(key),
            "refusal": item.refusal,
        }

    def details(self, key: str) -> dict[str, Any]:
        """The labels of similar images are an opinion too, so a test image has none."""
        (opinion, embedding), marks = self._opinion(key), self.marks(key)
        return {
            **self.card(key),
            "opinion": opinion and self._worded(opinion),
            "similar": self._similar(embedding, key),
            "is_explained": bool(opinion) and self._catalog.is_trained,
            "marks": marks and marks.shown(),
        }

    def marks(self, key: str) -> Marks | None:
        """`None` for an image whose marks would not be trained on."""
        item = item_of(self._images, key)
        if item.split == TEST or not self._labels.of(key) or self._catalog.is_from_python:
            return None
        return Marks(self._session.run.marks, self._images, item)

    def explanation(self, key: str) -> dict[str, Any]:
        if self._opinion(key)[0] is None:
            raise HTTPException(403, "The model's opinion of this image is not shown.")
        found = next(explain(self._catalog.predictor(), [file_of(self._images, key)]))
        subject, overall = next(iter(found.heat.items()))
        return {
            "label": found.label,
            "subject": subject,
            "layer": pictures.heat_layer(overall).as_url(),
        }

    def trial(self, path: Path) -> dict[str, Any]:
        """The answer for a file that was dropped in. It has no key, so it cannot get a label."""
        catalog, predictor, member = self._catalog, self._catalog.predictor(), self._catalog.member
        features = predictor.meta_features([path])
        found = predictor.stack.predict(features)
        (label,) = as_labels(catalog.task, found.labels, catalog.classes)
        return {
            **as_answer(found, predictor.classes),
            "opinion": self._worded(Opinion(label, catalog.classes, found.probabilities[0])),
            "picture": pictures.full_size(path, predictor.decoding).as_url(),
            "similar": self._similar(features.embeddings[member][0] if member else None),
        }

    def _opinion(self, key: str) -> tuple[Opinion | None, np.ndarray | None]:
        """With the image's embedding, if that is the model's."""
        item = item_of(self._images, key)
        if item.split == TEST or item.refusal:
            return None, None
        if item.row is not None:
            return self._catalog.opinion(item.row), self._catalog.embedding(item.row)
        if not (self._pool and (reading := self._pool.readings.get(key))):
            return None, None
        is_comparable = self._catalog.member and not self._session.labelling
        return self._session.guesses().opinion(key), reading.embedding if is_comparable else None

    def _worded(self, opinion: Opinion) -> dict[str, Any]:
        order = np.argsort(-opinion.probabilities, kind="stable")[:_N_LIKELIEST]
        likeliest = [(opinion.classes[at], float(opinion.probabilities[at])) for at in order]
        return {
            "suggestion": opinion.suggestion,
            "unfamiliar": opinion.unfamiliar,
            "likeliest": likeliest,
            "rule": self._catalog.rule_note,
        }

    def _similar(self, embedding: np.ndarray | None, own: str = "") -> list[dict[str, Any]]:
        keys = [] if embedding is None else self._catalog.nearest(embedding, _N_SIMILAR + 1)
        return [self.card(key) for key in keys if key != own][:_N_SIMILAR]

    def _test_progress(self) -> dict[str, int]:
        n_tested = len(self._labels.on_side(is_tested=True))
        n_left = len(self._untested()) if self._images.further else SCORE_LABELS
        return {"n_tested": n_tested, "n_needed": max(0, min(SCORE_LABELS - n_tested, n_left))}

    def _untested(self) -> list[str]:
        refusals = self._pool.refusals if self._pool else {}
        keys = self._labels.unlabelled(self._images.further, is_tested=True)
        return [key for key in keys if key not in refusals]

    def _side(self, key: str) -> str:
        return TEST if self._images.items[key].split == TEST else TRAIN

    def _undecided(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key not in self._labels.chosen]
