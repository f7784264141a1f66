"""The routes of `stackfold review`. A client names an image by its key, and never by a path."""

import asyncio
import io
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field

from ..errors import StackfoldError
from ..store.files import write_rows
from ..utils.threads import n_cores
from . import pictures
from .labels import Seen
from .server import Json, new_app, static_file
from .session import Session
from .uploads import Uploads
from .views import BatchRequest, Selection, Views, file_of, item_of

_MOST_CARDS = 200
_MOST_LISTED = 1000

Text = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00-\x1f]*$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Choice(BaseModel):
    """The arguments of `Editor.choose`."""

    seen: dict[str, Seen]
    label: Text | None
    added: list[Text] = []


class ClassName(BaseModel):
    old: Text | None = None
    name: Text
    merges: bool = False


class Marking(BaseModel):
    action: Literal["add", "remove"]
    label: Text
    #: Left, top, right and bottom, as shares of the picture's sides.
    box: tuple[Share, Share, Share, Share]


class Training(BaseModel):
    overwrite: bool = False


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

    def saved(step: str | None = None) -> Json:
        return Json({"step": step, "overview": Views(session).overview()})

    @app.post("/api/choices")
    def choose(choice: Choice) -> Json:
        images = session.images
        seen = {item_of(images, key).key: before for key, before in choice.seen.items()}
        return saved(session.editor.choose(images, seen, choice.label, choice.added))

    @app.post("/api/classes")
    def name_class(asked: ClassName) -> Json:
        return saved(session.editor.name_class(session.images, asked.old, asked.name, asked.merges))

    @app.post("/api/images/{key}/marks")
    def mark(key: str, asked: Marking) -> Json:
        with session.editor.lock:
            marks = Views(session).marks(key)
            if marks is None:
                raise StackfoldError("Only a labelled training image can be marked.")
            undo = (marks.add if asked.action == "add" else marks.remove)(asked.label, asked.box)
            session.n_marked += 1
            return saved(session.editor.step(undo))

    @app.delete("/api/steps/{step}")
    def undo(step: str) -> Json:
        session.editor.undo(step)
        return saved()

    @app.post("/api/batch")
    def batch(asked: BatchRequest) -> Json:
        return Json(Views(session).batch(asked))

    @app.post("/api/folder")
    def look_again() -> Json:
        session.look_again()
        return saved()

    @app.get("/api/folder/refused")
    def refused() -> Json:
        return Json(Views(session).refused()[:_MOST_LISTED])

    @app.get("/api/labels.csv")
    def table() -> Response:
        write_rows(text := io.StringIO(), Views(session).table())
        return Response(text.getvalue().encode(errors="surrogateescape"), media_type="text/csv")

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
        images = session.images
        draw = pictures.thumbnail if size == "small" else pictures.full_size
        return draw(file_of(images, key), images.catalog.decoding)

    @app.post("/api/trial")
    async def trial(request: Request) -> Json:
        return Json(await uploads.process(request, lambda path: Views(session).trial(path)))

    @app.post("/api/retraining")
    def retrain(asked: Training) -> Json:
        session.retrain(asked.overwrite)
        return saved()

    @app.delete("/api/retraining")
    def stop_retraining() -> Json:
        if session.retraining:
            session.retraining.stop()
        return saved()

    return app
