"""The routes of `stackfold review`. A client names an image by its key, and never by a path."""

import asyncio
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field

from ..errors import StackfoldError
from ..utils.threads import n_cores
from . import pictures
from .server import Json, new_app, static_file
from .session import Session
from .uploads import Uploads
from .views import Selection, Views, file_of

_MOST_CARDS = 200


class Choice(BaseModel):
    #: Empty leaves the image out, and null goes back to the data's label.
    label: str | None = Field(max_length=10_000, pattern=r"^[^\x00-\x1f]*$")


def create_app(session: Session, max_bytes: int, names: Collection[str] = ()) -> FastAPI:
    """An application that shows `session`, and also goes by the host `names`."""
    uploads = Uploads(max_bytes)
    # Each kind of slow work has its own threads, so that a choice never waits behind it.
    painters, explainer = ThreadPoolExecutor(min(n_cores(), 4)), ThreadPoolExecutor(1)
    explaining = asyncio.Lock()

    def close() -> None:
        session.close()
        uploads.close()
        for workers in (painters, explainer):
            workers.shutdown(cancel_futures=True)

    app = new_app("stackfold review", names, close)

    @app.get("/")
    def page() -> Response:
        return static_file("review.html")

    @app.get("/api/overview")
    def overview() -> Json:
        with suppress(StackfoldError):  # Another command is midway. The loaded model will do.
            session.refresh()
        return Json(Views(session).overview())

    @app.get("/api/facets")
    def facets() -> Json:
        return Json(Views(session).facets())

    @app.get("/api/keys")
    def keys(wanted: Annotated[Selection, Query()]) -> Json:
        return Json(Views(session).keys(wanted))

    @app.get("/api/images")
    def cards(key: Annotated[list[str], Query(max_length=_MOST_CARDS)]) -> Json:
        return Json(list(map(Views(session).card, key)))

    @app.get("/api/images/{key}")
    def details(key: str) -> Json:
        return Json(Views(session).details(key))

    @app.put("/api/images/{key}/label")
    def choose(key: str, choice: Choice) -> Json:
        session.choose(Views(session).item(key), choice.label)
        views = Views(session)
        return Json({"image": views.card(key), "overview": views.overview()})

    @app.post("/api/undo")
    def undo() -> Json:
        key = session.undo().key
        is_known = key in session.snapshot.items
        return Json({"key": key if is_known else None, "overview": Views(session).overview()})

    @app.get("/api/images/{key}/explanation")
    async def explanation(key: str, request: Request) -> Response:
        async with explaining:
            if await request.is_disconnected():  # The user has moved on meanwhile.
                return Response(status_code=204)
            work = explainer.submit(lambda: Views(session).explanation(key))
            return Json(await asyncio.wrap_future(work))

    @app.get("/pictures/{size}/{key}")
    async def picture(size: Literal["small", "full"], key: str) -> Response:
        found = await asyncio.wrap_future(painters.submit(paint, size, key))
        headers = {"Cache-Control": "private, max-age=600"}
        return Response(found.content, media_type=f"image/{found.kind}", headers=headers)

    def paint(size: str, key: str) -> pictures.Picture:
        snapshot = session.snapshot
        draw = pictures.thumbnail if size == "small" else pictures.full_size
        return draw(file_of(snapshot, key), snapshot.catalog.inventory.decoding)

    @app.post("/api/trial")
    async def trial(request: Request) -> Json:
        return Json(await uploads.process(request, lambda path: Views(session).trial(path)))

    @app.post("/api/retraining")
    def retrain() -> Json:
        session.retrain()
        return Json(Views(session).overview())

    @app.delete("/api/retraining")
    def stop_retraining() -> Json:
        if session.retraining:
            session.retraining.stop()
        return Json(Views(session).overview())

    return app
