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

_FILE = {"type": "string", "format": "binary"}
_TEXT = {"type": "string", "contentEncoding": "base64"}
_FORMS = {
    "application/octet-stream": {"schema": _FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}}},
    "application/json": {"schema": {"type": "object", "properties": {"image": _TEXT}}},
}
_BODY = {"requestBody": {"required": True, "content": _FORMS}}


class Answer(BaseModel):
    label: str = Field(description="The class. Several labels are joined by '|'.")
    confidence: float = Field(description="The probability that the label is right.")
    unfamiliar: bool | None = Field(
        description="Whether the image is unlike the training images. Null if that is not known."
    )
    refer: bool | None = Field(
        description="Whether a person should look. Null unless the model was fitted with --accept."
    )
    prediction_set: list[str] | None = Field(
        description="Classes that hold the truth as often as --coverage asks. Null without it."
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
    answer = next(tables.answers(found, classes))
    probabilities = dict(zip(classes, map(tables.rounded, answer.probabilities), strict=True))
    fields = {name: getattr(answer, name) for name in Answer.model_fields}
    return fields | {
        "confidence": tables.rounded(answer.confidence),
        "probabilities": probabilities,
    }


def create_app(
    predictor: Predictor,
    max_bytes: int,
    names: Collection[str] = (),
    origins: Collection[str] = (),
    coverage: float | None = None,
) -> FastAPI:
    """An application that answers with `predictor`. `Guard` explains `names` and `origins`."""
    if coverage is not None:
        predictor.stack.check_coverage(coverage)
    uploads = Uploads(max_bytes)
    app = new_app("stackfold serve", names, uploads.close, origins, with_schema=True)

    def answer(image: ImageSource) -> dict[str, Any]:
        return as_answer(predictor.predict([image], coverage), predictor.classes)

    # Graphs open on first use, which no client should wait for.
    with suppress(UnreadableImage):
        predictor.meta_features([np.zeros((8, 8, predictor.decoding.n_channels or 3), np.uint8)])

    refusals: dict[int | str, dict[str, Any]] = {
        400: {"model": Refusal, "description": "The body is not a readable image."},
        413: {"model": Refusal, "description": f"The body is over {uploads.limit}."},
    }

    @app.post("/predict", response_model=Answer, responses=refusals, openapi_extra=_BODY)
    async def predict(request: Request) -> Json:
        """Labels one image: the file itself, a form with one file, or {"image": BASE64}."""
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
