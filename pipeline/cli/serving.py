"""The commands that start a local server: `review` and `serve`."""

import math
import socket
import sys
import threading
import webbrowser
from argparse import Namespace
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

from ..data.sources.folders import image_files
from ..errors import StackfoldError, install_hint, some
from ..inference.predictor import Predictor
from ..migrations import current_run
from ..settings.compute import ComputeSettings
from ..store.bundle import is_bundle
from ..store.run import MANIFEST, RUNS, Run
from ..utils.log import logger
from .common import layers, open_model, settings
from .parser import DEFAULT_HOST, DEFAULT_PORTS, DEFAULT_UPLOAD_MB


def review(arguments: Namespace) -> None:
    _require_extra(arguments)
    from ..app import server
    from ..app.review import create_app
    from ..app.session import Session

    if arguments.run and is_bundle(arguments.run):
        raise StackfoldError(
            f"{arguments.run} is a bundle, which holds no images or labels to review. Pass --run "
            "with the run that it was exported from."
        )
    folder, max_bytes = (
        arguments.folder and _checked_folder(arguments.folder),
        _max_bytes(arguments),
    )
    with _listen(arguments, "see the images and change their labels") as listener:
        run = _run_to_review(arguments, folder)
        app = create_app(Session(run, folder), max_bytes, _host_names(arguments))
        url = server.url_of(listener)
        print(f"Reviewing {run.path} at {url}", flush=True)
        logger.info(f"Each choice is saved in {run.path} at once. Ctrl-C stops the server.")
        if sys.stdout.isatty() and not arguments.no_browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_until_stopped(app, listener)


def serve(arguments: Namespace) -> None:
    _require_extra(arguments)
    from ..app import server
    from ..app.serve import create_app

    max_bytes, model = _max_bytes(arguments), open_model(arguments)
    device = settings(arguments, ComputeSettings).device
    with _listen(arguments, "use the model") as listener:
        predictor = Predictor(model.files, device=device, batch_size=1)
        origins, coverage = arguments.allow_origin or (), arguments.coverage
        app = create_app(predictor, max_bytes, _host_names(arguments), origins, coverage)
        url = server.url_of(listener)
        print(f"Serving {model.run.path if model.run else arguments.model} at {url}", flush=True)
        logger.info(f"Try: curl --data-binary @photo.jpg {url}/predict\nCtrl-C stops the server.")
        server.serve_until_stopped(app, listener)


def _run_to_review(arguments: Namespace, folder: Path | None) -> Run:
    """With `--classes` it is a new one, unless the same command has made it before."""
    from ..app.labelling import Labelling

    if not arguments.classes:
        if arguments.preset or arguments.config:
            raise StackfoldError("--preset and --config are for a new run, which needs --classes.")
        if folder and not arguments.run and not any(RUNS.glob(f"*/{MANIFEST}")):
            raise StackfoldError(
                f"There is no run yet. To start one from the images in {arguments.folder}, name "
                "their classes, as in --classes cat,dog."
            )
        return current_run(Run.find(arguments.run, needs_data=False))
    if not folder:
        raise StackfoldError("--classes needs a folder, as in 'review photos/ --classes cat,dog'.")
    run, given = Run(arguments.run or RUNS / folder.name), layers(arguments)
    run.refuse_foreign_folder()
    if not run.exists():
        return Labelling.start(run, folder, given).run
    labelling = Labelling.of(run)
    if not (labelling and (arguments.run or labelling.read().folder == str(folder))):
        raise StackfoldError(
            f"{run.path} is a run of other data. Pass --run with a new folder, or leave out "
            "--classes to label these images for that run."
        )
    classes = some(labelling.classes(), 10)
    logger.info(f"Carrying on with the run's own settings and classes: {classes}.")
    return current_run(run)


def _require_extra(arguments: Namespace) -> None:
    if not all(map(find_spec, ("fastapi", "python_multipart", "uvicorn"))):
        raise StackfoldError(
            f"'stackfold {arguments.command}' needs FastAPI, python-multipart and Uvicorn. "
            f"To get them, {install_hint('app')}."
        )


def _listen(arguments: Namespace, exposed: str) -> socket.socket:
    from ..app.server import listen

    port = DEFAULT_PORTS[arguments.command] if arguments.port is None else arguments.port
    listener = listen(arguments.host or DEFAULT_HOST, port)
    if not ip_address(listener.getsockname()[0]).is_loopback:
        logger.warning(f"There is no password, so anyone who can reach this port can {exposed}.")
    return listener


def _host_names(arguments: Namespace) -> list[str]:
    return [arguments.host or DEFAULT_HOST, *(arguments.allow_host or ())]


def _max_bytes(arguments: Namespace) -> int:
    megabytes = DEFAULT_UPLOAD_MB if arguments.max_upload is None else arguments.max_upload
    if not 0 < megabytes < math.inf:
        raise StackfoldError("--max-upload is a number of megabytes above 0, such as 200.")
    return round(megabytes * 10**6)


def _checked_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise StackfoldError(f"{folder} is not a folder. Name one that holds unlabelled images.")
    if Run(folder).exists():
        raise StackfoldError(f"{folder} is a run. To review it, pass --run {folder}.")
    if not any(image_files(folder)):
        raise StackfoldError(f"There are no images in {folder}.")
    return folder.resolve()
