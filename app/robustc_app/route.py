"""The page's requests: its whole form in, a view out. When the browser hangs up, the work stops."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from robustc.errors import InputError
from robustc_app import views
from robustc_app.attack import AbandonedError
from robustc_app.service import Demo
from robustc_app.settings import read_settings

PATH = "/robustc/view"
_NUMBERS = ("budget", "steps", "seed", "patch_percent", "severity", "brightness", "tint")
_LISTEN_SECONDS = 0.05


def view_route(demo: Demo, folder: Path, key: str) -> Route:
    """`key` is written into the page, which is behind any password."""

    async def answer(request: Request) -> Response:
        form = request.query_params
        if not secrets.compare_digest(form.get("key", "").encode(), key.encode()):
            return Response(status_code=403)
        if form.get("view") == views.REPORT:  # it needs no model, so it waits for no one
            return Response(_line(views.Frame(views.report(demo))))
        if "thumbnail" not in form:
            return StreamingResponse(lines(request), media_type="application/x-ndjson")
        try:  # a browser cannot draw every photo that we can read, such as a HEIC one
            pixels = await asyncio.to_thread(demo.read, form["thumbnail"], folder)
        except InputError as error:
            return Response(str(error), 422, media_type="text/plain")
        return Response(views.thumbnail(pixels), media_type="text/plain")

    async def lines(request: Request) -> AsyncIterator[str]:
        frames = shown(demo, folder, request.query_params, abandoned := Event())
        try:
            while True:
                work = asyncio.create_task(asyncio.to_thread(next, frames, None))
                while not work.done() and not await request.is_disconnected():
                    await asyncio.wait([work], timeout=_LISTEN_SECONDS)
                if not work.done() or (frame := work.result()) is None:
                    return
                yield _line(frame)
        finally:
            abandoned.set()

    return Route(PATH, answer)


def shown(demo: Demo, folder: Path, form: Mapping[str, str], abandoned: Event) -> Iterator[views.Frame]:
    """A control that the chosen attack has no use for is absent from the form."""
    usual = demo.usual_settings()
    values: dict[str, Any] = {name: getattr(usual, name) for name in ("attack", "norm", "corruption", *_NUMBERS)}
    values |= {name: _number(text) if name in _NUMBERS else text for name, text in form.items() if name in values}
    values |= {name: _chosen(demo.manifest.classes, form.get(name, "")) for name in ("label", "target")}
    try:
        pixels = _chosen(demo.gallery.images, form.get("image", ""))
        pixels = demo.read(form.get("image"), folder) if pixels is None else pixels
        settings = replace(read_settings(demo.manifest, **values), abandoned=abandoned)
        if settings.budget % 1:
            raise InputError("A pixel moves by whole levels, so the budget must be a whole number.")
        yield from views.frames(demo, form.get("view", views.SIDE_BY_SIDE), pixels, settings)
    except InputError as error:
        yield views.Frame(views.hint(str(error)))
    except AbandonedError:
        return


def _line(frame: views.Frame) -> str:
    return json.dumps(frame._asdict()) + "\n"


def _number(text: str) -> Any:
    with suppress(ValueError):
        return int(number) if (number := float(text)).is_integer() else number
    return text


def _chosen(choices: Any, place: str) -> Any:
    return choices[int(place)] if place in map(str, range(len(choices))) else None
