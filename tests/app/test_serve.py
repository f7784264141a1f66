"""`stackfold serve`, and what it shares with `review`: uploads, the guard and the command."""

import base64
import io
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import httpx
import numpy as np
import pytest
import tifffile
from app_fixtures import wait_for
from helpers import CLASSES, REPOSITORY, picture, read_table, save
from pydicom.data import get_testdata_file

from stackfold.app import serve, server
from stackfold.cli import serving
from stackfold.inference.loading import SavedModel
from stackfold.inference.predictor import Predictor

LIMIT = 200_000


@pytest.fixture
def served(start):
    def begin(folder, **options):
        return start(serve.create_app(Predictor(SavedModel.open(folder).files), LIMIT, **options))

    return begin


@pytest.fixture
def client(served, trained):
    return served(trained().run.path)


def png(seed=0, channel=0):
    picture(seed, channel).save(content := io.BytesIO(), "png")
    return content.getvalue()


def every_format():
    paths = [save(picture(n, n % 3), Path(f"a.{s}")) for n, s in enumerate(["png", "jpg", "webp"])]
    tifffile.imwrite(deep := Path("deep.tif"), np.asarray(picture(5, 1), np.uint16) * 200)
    dicom = Path(get_testdata_file("MR_small.dcm", download=False))
    (bare := Path("bare.dcm")).write_bytes(dicom.read_bytes()[132:])
    return [*paths, deep, dicom, bare]


@pytest.mark.parametrize("kind", ["single", "multilabel", "old bundle"])
def test_answers_are_the_rows_of_predict_in_every_format(stackfold, served, trained, kind):
    is_old = kind == "old bundle"
    folder = REPOSITORY / "tests/fixtures/format1/bundle" if is_old else trained(kind).run.path
    client, paths = served(folder), every_format()
    stackfold("predict", *paths, "--model" if is_old else "--run", folder, "--out", "out.csv")
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    for path, row in zip(paths, read_table("out.csv"), strict=True):
        expected = {name[2:]: float(row[name]) for name in row if name.startswith("p_")}
        assert client.post("/predict", content=path.read_bytes(), headers=as_curl).json() == {
            "label": row["label"],
            "confidence": pytest.approx(float(row["confidence"]), abs=1e-4),
            "unfamiliar": {"true": True, "false": False, "": None}[row["unfamiliar"]],
            "refer": None,
            "prediction_set": None,
            "probabilities": pytest.approx(expected, abs=1e-4),
        }


def test_a_form_and_json_get_the_answer_of_the_file(client):
    expected, text = client.post("/predict", content=png()).json(), base64.b64encode(png()).decode()
    for options in [
        {"files": {"any name": ("a.png", png())}, "data": {"note": "text"}},
        {"json": {"image": text}},
        {"json": {"image": f"data:image/png;base64,{text}"}},
        {"json": {"image": base64.encodebytes(png()).decode()}},
        {"json": {"image": base64.urlsafe_b64encode(png()).decode().rstrip("=")}},
        {"content": png(), "headers": {"Content-Type": "application/json"}},
    ]:
        assert client.post("/predict", **options).json() == expected


def test_referrals_and_sets_are_served(stackfold, served, trained):
    stackfold("train-meta", "--run", run := trained().run.path, "--accept", 0.5)
    paths = [save(picture(n, n if n < 3 else None), Path(f"{n}.png")) for n in range(9)]
    stackfold("predict", *paths, "--run", run, "--coverage", 0.8, "--out", "out.csv")
    client = served(run, coverage=0.8)
    for path, row in zip(paths, read_table("out.csv"), strict=True):
        answer = client.post("/predict", content=path.read_bytes()).json()
        assert str(answer["refer"]).lower() == row["refer"]
        assert "|".join(answer["prediction_set"]) == row["prediction_set"]


def test_a_named_site_may_call_it_and_no_other(served, trained):
    client = served(
        trained().run.path, origins=["HTTPS://Line.test:443/page", "http://localhost:3"]
    )
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    for site, status in [
        ("https://line.test", 200),
        ("http://localhost:3", 200),
        ("http://line.test", 403),
        ("https://line.test.other.test", 403),
    ]:
        headers = {"Origin": site, "Sec-Fetch-Site": "cross-site"}
        before = client.options("/predict", headers=headers | asks)
        for response in (before, client.post("/predict", content=png(), headers=headers)):
            allowed = response.headers.get("Access-Control-Allow-Origin")
            assert (response.status_code, allowed) == (status, site if status == 200 else None)


def test_eight_clients_get_their_own_answers_and_few_are_decoded_at_once(client, monkeypatch):
    bodies = [png(seed, seed % 3) for seed in range(24)]
    alone = [client.post("/predict", content=body).json() for body in bodies]
    predict, threads = Predictor.predict, set()

    def slowly(*arguments):
        threads.add(threading.get_ident())
        time.sleep(0.02)
        return predict(*arguments)

    monkeypatch.setattr(Predictor, "predict", slowly)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda b: client.post("/predict", content=b).json(), bodies)) == alone
    assert len(threads) <= 4


def test_bad_bodies_are_refused_with_their_cause_and_leave_no_file(client, monkeypatch):
    (scratch := Path("scratch").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for options, status, cause in [
        ({"content": b""}, 400, "empty"),
        ({"content": b"hello"}, 400, "not an image"),
        ({"content": png()[:300]}, 400, "damaged"),
        ({"files": {"a": png(), "b": png()}}, 400, "one file, and this has 2"),
        ({"files": {"image": (None, "a.png")}}, 400, "one file, and this has 0"),
        ({"files": {"image": b"hello"}}, 400, "not an image"),
        ({"content": b"--x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "one file"),
        ({"json": {"photo": "abcd"}}, 400, "BASE64"),
        ({"json": {"image": 5}}, 400, "BASE64"),
        ({"json": {"image": "abcd"}}, 400, "not an image"),
        ({"content": b"{"}, 400, "BASE64"),
        ({"content": bytes(LIMIT + 1)}, 413, "0.2 MB"),
        ({"content": iter([bytes(LIMIT // 2)] * 3)}, 413, "0.2 MB"),  # With no stated length.
    ]:
        response = client.post("/predict", **options)
        assert (response.status_code, cause in response.text) == (status, True), response.text
        assert "scratch" not in response.text
    assert client.post("/predict", content=png().ljust(LIMIT)).status_code == 200
    assert not any(scratch.iterdir())


def test_a_client_that_sends_everything_before_it_reads_still_gets_the_413(client):
    with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as connection:
        connection.request("POST", "/predict", bytes(20_000_000), {"Connection": "close"})
        assert connection.getresponse().status == 413


def test_health_and_the_schema_describe_the_model(client):
    health = client.get("/health").json()
    assert (health["classes"], health["max_upload_bytes"]) == (sorted(CLASSES), LIMIT)
    schema = client.get("/openapi.json").json()
    assert set(schema["paths"]["/predict"]["post"]["responses"]) == {"200", "400", "413"}
    answer = client.post("/predict", content=png()).json()
    assert schema["components"]["schemas"]["Answer"]["properties"].keys() == answer.keys()


def test_only_its_own_pages_and_programs_are_answered(served, trained):
    client = served(trained().run.path, names=["Models.test"])
    own = str(client.base_url).rstrip("/")
    for headers, status in [
        ({"Origin": own, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "models.test"}, 200),
        ({"Host": "other.test", "Origin": "http://other.test"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
    ]:
        response = client.post("/predict", content=png(), headers=headers)
        assert response.status_code == status, headers
        assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.get("/docs", headers=link).status_code == 200
    assert client.get("/health", headers=link).status_code == 403
    assert client.get("/static/..%2Fguard.py").status_code == 404


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(("command", "path"), [("serve", "/health"), ("review", "/api/overview")])
def test_the_command_prints_a_local_address_and_stops_quietly(trained, command, path):
    words = [sys.executable, "-m", "stackfold", command, "--run", trained().run.path, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **pipes) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:[1-9]\d*", process.stdout.readline())[0]
            assert "red" in httpx.get(url + path, timeout=60, trust_env=False).json()["classes"]
            process.send_signal(signal.SIGINT)
            wait_for(lambda: process.poll() is not None)
        finally:
            process.kill()
        assert (process.returncode, "Traceback" in process.stderr.read()) == (0, False)


def test_mistakes_in_the_command_are_explained(refused, trained, monkeypatch):
    run = trained().run.path
    with server.listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        for command in ("serve", "review"):
            assert f"Port {port} is in use" in refused(command, "--run", run, "--port", port)
    assert "0 to 65535" in refused("serve", "--run", run, "--port", 70000)
    assert "above 0" in refused("serve", "--run", run, "--max-upload", 0)
    for site in ("*", "line.test", "null"):
        assert "one site" in refused("serve", "--run", run, "--port", 0, "--allow-origin", site)
    assert "not a folder" in refused("review", "nowhere", "--run", run)
    assert f"pass --run {run}" in refused("review", run)
    bundle = REPOSITORY / "tests/fixtures/format1/bundle"
    assert "is a bundle" in refused("review", "--run", bundle)
    monkeypatch.setattr(serving, "find_spec", lambda name: None)
    assert ".[app]" in refused("serve", "--run", run)
