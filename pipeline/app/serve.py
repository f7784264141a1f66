"""The routes of `stackfold serve`."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from ..data.images.decode import ImageSource, UnreadableImage
from ..inference import tables
from ..inference.predictor import Predictor
from ..stacking.stack import Predictions
from .server import Json, new_app, static_file
from .uploads import Uploads

_FILE = {"schema": {"type": "string", "format": "binary"}}
_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": _FILE}}}


class Answer(BaseModel):
    label: str = Field(description="The class. Several labels are joined by '|'.")
    confidence: float = Field(description="The probability that the label is right.")
    unfamiliar: bool | None = Field(
        description="Whether the image is unlike the training images. Null if that is not known."
    )
    probabilities: dict[str, float] = Field(description="The probability of each class.")


class Health(BaseModel):
    status: Literal["ok"]
    task: str = Field(description="single, multilabel or ordinal.")
    classes: list[str] = Field(description="All that the model knows.")
    max_upload_bytes: int = Field(description="The largest body that /predict takes.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause.")


def as_answer(found: Predictions, classes: tuple[str, ...]) -> dict[str, Any]:
    """The row that `predict` writes for one image, as an `Answer`."""
    _, label, confidence, *probabilities, _ = next(tables.rows([""], found, classes))
    return {
        "label": label,
        "confidence": confidence,
        "unfamiliar": None if found.unfamiliar is None else bool(found.unfamiliar[0]),
        "probabilities": dict(zip(classes, probabilities, strict=True)),
    }


def create_app(predictor: Predictor, max_bytes: int, names: Collection[str] = ()) -> FastAPI:
    """An application that answers with `predictor`, and also goes by the host `names`."""
    uploads = Uploads(max_bytes)
    app = new_app("stackfold serve", names, uploads.close, with_schema=True)

    def answer(image: ImageSource) -> dict[str, Any]:
        return as_answer(predictor.predict([image]), predictor.classes)

    # Graphs open on first use, which no client should wait for.
    with suppress(UnreadableImage):
        answer(np.zeros((8, 8, predictor.decoding.n_channels or 3), np.uint8))

    refusals: dict[int | str, dict[str, Any]] = {
        400: {"model": Refusal, "description": "The body is not a readable image."},
        413: {"model": Refusal, "description": f"The body is over {uploads.limit}."},
    }

    @app.post("/predict", response_model=Answer, responses=refusals, openapi_extra=_BODY)
    async def predict(request: Request) -> Json:
        """Labels one image. The body is the file itself, with any content type."""
        return Json(await uploads.process(request, answer))

    @app.get("/health", response_model=Health)
    async def health() -> Json:
        """Answers once the model is loaded, however busy it is."""
        model = {"task": predictor.stack.task.name, "classes": predictor.classes}
        return Json({"status": "ok", **model, "max_upload_bytes": max_bytes})

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    def page() -> Response:
        return static_file("openapi.html")

    return app
