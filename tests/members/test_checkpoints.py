import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
from huggingface_hub import constants
from safetensors.numpy import load_file, save, save_file

from stackfold import backbones
from stackfold.errors import StackfoldError
from stackfold.members import checkpoints

COMMIT = "c0ffee" + "0" * 34
_random = np.random.default_rng(0).random
IMAGE_TOWER = {
    "head.probe": _random(50),
    "vision_model.a": _random(70),
    "vision_model.b": _random(9),
}
WEIGHTS = save(IMAGE_TOWER | {"text_model.words": _random(20_000)})


def files(model_type):
    return {
        "config.json": json.dumps({"model_type": model_type}).encode(),
        "preprocessor_config.json": json.dumps({"image_mean": [0.1, 0.2, 0.3]}).encode(),
        "model.safetensors": WEIGHTS,
    }


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local server in place of huggingface.co, with the repositories me/vit and me/siglip."""
    state = SimpleNamespace(
        repositories={kind: files(kind) for kind in ("vit", "siglip")},
        bytes_sent=0,
        serves_ranges=True,
        garbles=False,
        hash=lambda content: hashlib.sha256(content).hexdigest(),
    )

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            *_, name, _, _, file = self.path.split("/")
            content = state.repositories.get(name, {}).get(file, b"")
            status, headers = 200, {"X-Repo-Commit": COMMIT, "ETag": state.hash(content)}
            if not content:
                status, headers["X-Error-Code"] = 404, "EntryNotFound"
            elif state.serves_ranges and "Range" in self.headers:
                start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                status, content = 206, content[start : last + 1]
            self.send_response(status)
            for header in {**headers, "Content-Length": len(content)}.items():
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            state.bytes_sent += len(content)
            self.wfile.write(half_zeroed(content) if state.garbles else content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        state.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield state
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    for name, content in files("vit").items():
        (tmp_path / "mine" / name).write_bytes(content)
    return tmp_path / "mine"


def half_zeroed(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


def truncated(content):
    return content[:-100]


def download(name):
    return checkpoints.locate(checkpoints.find(f"hf:me/{name}"), "pretrained")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("mobilenet", "Did you mean 'mobilenetv2'"),
        ("me/vit", "write hf:me/vit"),
        ("hf:vit", "Write hf:OWNER/NAME"),
    ],
)
def test_a_wrong_name_gets_advice(name, advice):
    with pytest.raises(StackfoldError, match=advice):
        checkpoints.find(name)


@pytest.mark.parametrize("address", ["hf:me/vit", "hf:me/vit@v2", f"hf:me/vit@{COMMIT}"])
def test_a_repository_is_pinned_to_its_commit_and_found_again_offline(hub, address):
    spec = checkpoints.find(address)
    assert checkpoints.identify(spec, "pretrained", seed=0) == f"me/vit@{COMMIT}"
    assert spec.checkpoint.mean == (0.1, 0.2, 0.3)
    assert hub.bytes_sent < 1000
    hub.go_offline()
    assert checkpoints.find(address) == spec


def test_a_repository_without_a_preprocessor_has_its_familys_normalisation(hub):
    del hub.repositories["vit"]["preprocessor_config.json"]
    spec = checkpoints.find("hf:me/vit")
    assert spec.checkpoint.mean == (0.5, 0.5, 0.5)
    hub.go_offline()
    assert checkpoints.find("hf:me/vit") == spec


def test_only_the_image_tower_is_downloaded_and_it_works_offline(hub):
    path = download("siglip")
    np.testing.assert_equal(load_file(path), IMAGE_TOWER)
    assert hub.bytes_sent < len(WEIGHTS) / 20
    hub.go_offline()
    assert download("siglip") == path


def test_a_server_without_range_requests_sends_the_whole_file(hub):
    hub.serves_ranges = False
    assert download("siglip").read_bytes() == WEIGHTS


@pytest.mark.parametrize("damage", [half_zeroed, truncated])
@pytest.mark.parametrize("name", ["vit", "siglip"])
def test_a_damaged_download_is_fetched_again_and_never_used(hub, name, damage):
    path = download(name)
    intact = path.read_bytes()
    path.write_bytes(damage(intact))
    assert download(name).read_bytes() == intact

    path.write_bytes(damage(intact))
    hub.go_offline()
    with pytest.raises(StackfoldError, match="could not be downloaded"):
        download(name)


def test_damage_is_noticed_in_a_cache_without_links(hub):
    path = download("vit")
    path.unlink()
    path.write_bytes(WEIGHTS)
    assert download("vit") == path
    hub.go_offline()
    assert download("vit") == path
    path.write_bytes(half_zeroed(WEIGHTS))
    with pytest.raises(StackfoldError, match="could not be downloaded"):
        download("vit")


def test_weights_that_git_stores_are_checked_by_its_hash(hub):
    hub.hash = lambda content: hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    download("vit").write_bytes(half_zeroed(WEIGHTS))
    assert download("vit").read_bytes() == WEIGHTS


def test_weights_that_arrive_damaged_are_refused(hub):
    spec = checkpoints.find("hf:me/vit")
    hub.garbles = True
    with pytest.raises(StackfoldError, match="arrived damaged"):
        checkpoints.locate(spec, "pretrained")


def test_a_damaged_config_is_fetched_again(hub, tmp_path):
    spec = checkpoints.find("hf:me/vit")
    (config,) = (tmp_path / "hub").rglob("config.json")
    config.write_bytes(half_zeroed(config.read_bytes()))
    assert checkpoints.find("hf:me/vit") == spec


def test_pickled_weights_are_never_read(hub, folder):
    hub.repositories["vit"]["pytorch_model.bin"] = hub.repositories["vit"].pop("model.safetensors")
    with pytest.raises(StackfoldError, match="Pickled weights"):
        download("vit")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(StackfoldError, match="Pickled weights"):
        checkpoints.find(str(folder))


def test_a_folder_is_recorded_by_its_weights_and_not_by_its_path(folder):
    spec = checkpoints.find(str(folder))
    identity = checkpoints.identify(spec, "pretrained", seed=0)
    assert identity == f"sha256:{hashlib.sha256(WEIGHTS).hexdigest()}"
    assert folder.parent.name not in json.dumps(spec.declaration())
    assert checkpoints.locate(spec, "pretrained") == folder / "model.safetensors"

    with pytest.raises(StackfoldError, match="Pass that folder"):
        checkpoints.locate(backbones.from_declaration(spec.declaration()), "pretrained")
    (folder / "model.safetensors").write_bytes(half_zeroed(WEIGHTS))
    with pytest.raises(StackfoldError, match="changed"):
        checkpoints.locate(spec, "pretrained")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", '{"model_type": "swin", "auto_map": {"AutoModel": "a.B"}}', "'swin'"),
        ("config.json", "<html>", "not valid JSON"),
        ("config.json", "[]", "no JSON object"),
        ("preprocessor_config.json", '{"image_std": 0}', "mean and std"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_with_the_cause(folder, file, content, cause):
    (folder / file).write_text(content)
    with pytest.raises(StackfoldError, match=cause):
        checkpoints.find(str(folder))


def test_random_weights_follow_the_seed_and_not_the_pooled_depths():
    def first_kernel(spec, seed):
        network = spec.build((16, 16))
        checkpoints.initialise(spec, network, (16, 16), "none", seed)
        return network.get_weights()[0]

    shorter = replace(tiny.SPEC, pooled=("block1.mean",))
    np.testing.assert_array_equal(first_kernel(tiny.SPEC, 1), first_kernel(shorter, 1))
    assert not np.allclose(first_kernel(tiny.SPEC, 1), first_kernel(tiny.SPEC, 2))


def test_missing_or_wrong_local_weights_are_refused(tmp_path):
    network = tiny.SPEC.build((16, 16))

    def refusal():
        with pytest.raises(StackfoldError) as error:
            checkpoints.initialise(tiny.SPEC, network, (16, 16), str(tmp_path), seed=0)
        return str(error.value)

    assert "save it there as tiny.safetensors" in refusal()
    save_file({"other.weight": np.zeros(3, dtype="float32")}, tmp_path / "tiny.safetensors")
    assert "it lacks 'conv0.weight'" in refusal()
    (tmp_path / "tiny.safetensors").write_bytes(b"<html>")
    assert "damaged" in refusal()
