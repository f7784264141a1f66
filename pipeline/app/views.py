"""What the review page is told. Only this module decides who hears the model's opinion."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from fastapi import HTTPException
from pydantic import BaseModel

from ..data.dataset import TEST
from ..inference.explain import explain
from ..tasks import MULTILABEL, multilabel
from ..tasks.names import score_name, score_text
from ..utils.hashing import is_unchanged
from . import pictures
from .catalog import Item, Opinion
from .serve import as_answer
from .session import Session, Snapshot

_N_SIMILAR = 6
_N_LIKELIEST = 5


class Selection(BaseModel):
    """Which images to list. Every part that is given must hold."""

    among: Literal["all", "suspects", "doubts", "unlabelled", "train", "test", "chosen"] = "all"
    label: str = ""
    group: str = ""
    #: A cell of the confusion matrix.
    row: int | None = None
    column: int | None = None


def _item(snapshot: Snapshot, key: str) -> Item:
    if key not in snapshot.items:
        raise HTTPException(404, "There is no such image. Reload the page.")
    return snapshot.items[key]


def file_of(snapshot: Snapshot, key: str) -> Path:
    """One that has changed since training is refused, since it may now hold any other image."""
    item = _item(snapshot, key)
    if item.digest and not is_unchanged(Path(item.path), item.digest):
        raise HTTPException(404, "The file is gone, or has changed since training.")
    return Path(item.path)


class Views:
    """The session as it stands during one request."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._snapshot = snapshot = session.snapshot
        self._catalog, self._pool = snapshot.catalog, snapshot.pool
        self._chosen = session.chosen(snapshot)

    def overview(self) -> dict[str, Any]:
        catalog, pool, chosen = self._catalog, self._pool, self._chosen
        items = self._snapshot.items
        touched = chosen.keys() | catalog.corrected
        new_classes = set(catalog.task.classes_in(filter(None, chosen.values())))
        retraining = self._session.retraining
        return {
            "run": self._session.run.name,
            "version": catalog.version,
            "score": self._score(),
            "is_multilabel": catalog.task == MULTILABEL,
            "classes": [*catalog.classes, *sorted(new_classes - set(catalog.classes))],
            "has_test_set": catalog.has_test_set,
            "is_from_python": catalog.is_from_python,
            "n_suspects": len(self._open(catalog.suspects)),
            "n_pending": sum(self._label(key) != items[key].trained for key in touched),
            "can_undo": self._session.choices.can_undo,
            "pool": {
                "n_files": pool.n_files,
                "n_read": pool.n_read,
                "n_open": len(self._open(pool.scored.copy())),
                "error": pool.error,
            },
            "retraining": retraining and retraining.status(),
        }

    def facets(self) -> dict[str, Any]:
        """What can be browsed by. The largest groups come first."""
        sizes = Counter(item.group for item in self._catalog.items.values() if item.group)
        return {"groups": sizes.most_common(), "confusion": self._catalog.confusion()}

    def keys(self, wanted: Selection) -> list[str]:
        """Test images come in the data's order, since any other would give an opinion away."""
        catalog, items, among = self._catalog, self._snapshot.items, wanted.among
        keys: Iterable[str]
        if wanted.row is not None and wanted.column is not None:
            keys = catalog.in_cell(wanted.row, wanted.column)
        elif among == "unlabelled":
            keys = self._open(self._pool.ranked())
        elif among in ("suspects", "doubts"):
            keys = self._open(catalog.suspects if among == "suspects" else catalog.ranking)
        elif among == "chosen":
            keys = reversed(self._chosen)
        else:
            keys = (key for key, item in catalog.items.items() if among in ("all", item.split))
        if wanted.group:
            keys = (key for key in keys if items[key].group == wanted.group)
        if wanted.label:
            keys = (key for key in keys if wanted.label in self._classes_in(self._label(key)))
        return list(keys)

    def item(self, key: str) -> Item:
        return _item(self._snapshot, key)

    def card(self, key: str) -> dict[str, Any]:
        item = self.item(key)
        return {
            "key": key,
            "id": item.id,
            "split": item.split,
            "group": item.group,
            "label": self._label(key),
            "in_data": item.in_data,
            "is_chosen": key in self._chosen,
            "refusal": item.refusal,
        }

    def details(self, key: str) -> dict[str, Any]:
        """The labels of similar images are an opinion too, so a test image has none."""
        opinion, embedding = self._opinion(key)
        return {
            **self.card(key),
            "opinion": opinion and self._worded(opinion),
            "similar": self._similar(embedding, key),
        }

    def explanation(self, key: str) -> dict[str, Any]:
        if self._opinion(key)[0] is None:
            raise HTTPException(403, "The model's opinion of this image is not shown.")
        found = next(explain(self._snapshot.predictor(), [file_of(self._snapshot, key)]))
        subject, overall = next(iter(found.heat.items()))
        return {
            "label": found.label,
            "subject": subject,
            "layer": pictures.heat_layer(overall).as_url(),
        }

    def trial(self, path: Path) -> dict[str, Any]:
        """The answer for a file that was dropped in. It has no key, so it cannot get a label."""
        predictor, member = self._snapshot.predictor(), self._catalog.member
        features = predictor.meta_features([path])
        found = predictor.stack.predict(features)
        opinion = Opinion(self._catalog.text(found.labels[0]), found.probabilities[0])
        return {
            **as_answer(found, predictor.classes),
            "opinion": self._worded(opinion),
            "picture": pictures.full_size(path, predictor.decoding).as_url(),
            "similar": self._similar(features.embeddings[member][0] if member else None),
        }

    def _opinion(self, key: str) -> tuple[Opinion | None, np.ndarray | None]:
        """With the image's embedding."""
        item = self.item(key)
        if item.split == TEST or item.refusal:
            return None, None
        if item.row is not None:
            return self._catalog.opinion(item.row), self._catalog.embedding(item.row)
        scored = self._pool.scored.get(key)
        return (scored.opinion, scored.embedding) if scored else (None, None)

    def _worded(self, opinion: Opinion) -> dict[str, Any]:
        order = np.argsort(-opinion.probabilities, kind="stable")[:_N_LIKELIEST]
        return {
            "suggestion": opinion.suggestion,
            "unfamiliar": opinion.unfamiliar,
            "likeliest": [
                (self._catalog.classes[index], float(opinion.probabilities[index]))
                for index in order
            ],
        }

    def _similar(self, embedding: np.ndarray | None, own: str = "") -> list[dict[str, Any]]:
        keys = [] if embedding is None else self._catalog.nearest(embedding, _N_SIMILAR + 1)
        return [self.card(key) for key in keys if key != own][:_N_SIMILAR]

    def _score(self) -> str | None:
        metrics, name = self._catalog.metrics, self._catalog.task.headline
        value = metrics["stack"].get(name) if metrics else None
        return None if value is None else f"{score_name(name)} {score_text(name, value)}"

    def _label(self, key: str) -> str:
        return self._chosen.get(key, self._snapshot.items[key].in_data)

    def _classes_in(self, label: str) -> list[str]:
        return multilabel.split(label)[0] if self._catalog.task == MULTILABEL else [label]

    def _open(self, keys: Iterable[str]) -> list[str]:
        """Those that nobody has decided on."""
        return [key for key in keys if key not in self._chosen]
