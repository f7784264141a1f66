import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from huggingface_hub import constants, file_download, hf_hub_download
from loopback_hub import COMMIT, LoopbackHub
from safetensors.numpy import load_file, save, save_file

from stackfold import backbones
from stackfold.errors import StackfoldError
from stackfold.members import checkpoints
from stackfold.members.checkpoints import transfer
from stackfold.members.checkpoints.pins import PINS

_random = np.random.default_rng(0).random
IMAGE_TOWER = {"head.probe": _random(50), "vision_model.a": _random(700)}
TEXT_TOWER = {"text_model.words": _random(20_000)}
WEIGHTS = save(IMAGE_TOWER | TEXT_TOWER)
NOT_TEXT = ("head.", "vision_model.")
# Written out, since a change in how a part is laid out would void every real pin too.
SIGLIP_PINS = {
    ("model.safetensors",): hashlib.sha256(WEIGHTS).hexdigest(),
    ("model.safetensors", "text_model.", "logit_"): (
        "c457ea99cddc18c096e870035107bca0d9eb7c668b883cc1059a1875ed377248"
    ),
    ("model.safetensors", *NOT_TEXT): (
        "3b9a425c4d845a64df9b9a8a35a699cfe737755d1d559848904c7c48fad071bc"
    ),
    ("tokenizer.model",): hashlib.sha256(b"words").hexdigest(),
}


def files(model_type):
    return {
        "config.json": json.dumps({"model_type": model_type}).encode(),
        "preprocessor_config.json": json.dumps({"image_mean": [0.1, 0.2, 0.3]}).encode(),
        "model.safetensors": WEIGHTS,
        "tokenizer.model": b"words",
    }


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """In place of huggingface.co. It has me/vit, and me/siglip, whose hashes are pinned."""
    with LoopbackHub({kind: files(kind) for kind in ("vit", "siglip")}) as hub:
        settings = {
            "ENDPOINT": hub.endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.endpoint
            + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setitem(PINS, f"me/siglip@{COMMIT}", SIGLIP_PINS)
        monkeypatch.setattr(transfer, "PAUSES", (0, 0, 0))
        hub.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        yield hub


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


def holds_the_weights(path, name):
    expected = IMAGE_TOWER if name == "siglip" else IMAGE_TOWER | TEXT_TOWER
    np.testing.assert_equal(load_file(path), expected)


def test_every_built_in_checkpoint_is_pinned():
    for spec in backbones.registry().values():
        if spec is not tiny.SPEC:
            pins = PINS[checkpoints.identify(spec, "pretrained", seed=0)]
            assert {("model.safetensors",), ("model.safetensors", *spec.family.unused)} <= set(pins)


def test_the_client_with_its_defaults_survives_dropped_connections_and_a_wrong_byte(hub, tmp_path):
    script = f"""
from stackfold.members import checkpoints
checkpoints.pins.PINS["me/siglip@{COMMIT}"] = {SIGLIP_PINS!r}
checkpoints.transfer.PAUSES = (0,)
for name in ("siglip", "vit"):
    print(checkpoints.locate(checkpoints.find("hf:me/" + name), "pretrained"))
"""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    own = {"HF_ENDPOINT": hub.endpoint, "XDG_CACHE_HOME": str(tmp_path / "home")}
    hub.drops_after, hub.n_wrong_answers = 5_000, 1
    printed = subprocess.check_output([sys.executable, "-c", script], env=kept | own, text=True)
    for name, path in zip(("siglip", "vit"), printed.splitlines(), strict=True):
        assert Path(path).is_relative_to(tmp_path / "home")
        holds_the_weights(path, name)


def test_each_pinned_part_is_fetched_alone_and_works_offline(hub):
    source = checkpoints.find("hf:me/siglip").checkpoint
    holds_the_weights(download("siglip"), "siglip")
    assert hub.bytes_sent < len(WEIGHTS) / 10
    for _ in ("online", "offline"):
        text = checkpoints.download("text", source, unused=NOT_TEXT)
        np.testing.assert_equal(load_file(text), TEXT_TOWER)
        assert checkpoints.download("text", source, "tokenizer.model").read_bytes() == b"words"
        holds_the_weights(download("siglip"), "siglip")
        hub.go_offline()


def test_a_part_without_a_pin_comes_with_the_whole_file_which_can_be_checked(hub):
    hub.repositories["other"] = files("siglip")
    assert download("other").read_bytes() == WEIGHTS


@pytest.mark.parametrize("name", ["vit", "siglip"])
def test_a_server_may_be_busy_and_ignore_ranges(hub, name):
    spec = checkpoints.find(f"hf:me/{name}")
    hub.serves_ranges, hub.n_busy_answers = False, 2
    holds_the_weights(checkpoints.locate(spec, "pretrained"), name)


@pytest.mark.parametrize(("name", "size"), [("vit", len(WEIGHTS)), ("siglip", 6_000)])
@pytest.mark.parametrize("fails_after", [100, 700, 3_000])
def test_a_download_carries_on_where_it_stopped(hub, name, size, fails_after):
    spec = checkpoints.find(f"hf:me/{name}")
    hub.bytes_sent, hub.drops_after, hub.fails_after = 0, size // 10, fails_after
    with pytest.raises(StackfoldError, match="could not be downloaded"):
        checkpoints.locate(spec, "pretrained")
    hub.fails_after = None
    holds_the_weights(checkpoints.locate(spec, "pretrained"), name)
    assert hub.bytes_sent < size + 600  # Only a part's header is read twice.


def test_two_downloads_at_once_fetch_a_file_once(hub):
    spec = checkpoints.find("hf:me/vit")
    hub.bytes_sent, hub.drops_after = 0, len(WEIGHTS) // 5
    with ThreadPoolExecutor() as pool:  # A file lock keeps threads apart as it does processes.
        for path in pool.map(checkpoints.locate, [spec] * 2, ["pretrained"] * 2):
            assert path.read_bytes() == WEIGHTS
    assert hub.bytes_sent == len(WEIGHTS)


@pytest.mark.parametrize("name", ["vit", "siglip"])
def test_12_a_wrong_byte_is_fetched_again_and_then_refused(hub, name):
    spec = checkpoints.find(f"hf:me/{name}")
    hub.n_wrong_answers = 3
    with pytest.raises(StackfoldError, match="arrived damaged"):
        checkpoints.locate(spec, "pretrained")
    holds_the_weights(checkpoints.locate(spec, "pretrained"), name)


def test_a_pin_outweighs_the_hash_that_the_server_gives(hub):
    source = checkpoints.find("hf:me/siglip").checkpoint
    hub.repositories["siglip"]["tokenizer.model"] = b"other"
    with pytest.raises(StackfoldError, match="arrived damaged"):
        checkpoints.download("text", source, "tokenizer.model")


@pytest.mark.parametrize("damage", [half_zeroed, truncated])
@pytest.mark.parametrize("name", ["vit", "siglip"])
def test_12_a_damaged_download_is_fetched_again_and_never_used(hub, name, damage):
    path = download(name)
    intact = path.read_bytes()
    path.write_bytes(damage(intact))
    assert download(name).read_bytes() == intact

    path.write_bytes(damage(intact))
    hub.go_offline()
    with pytest.raises(StackfoldError, match="could not be downloaded"):
        download(name)


@pytest.mark.parametrize(
    ("name", "has_links"), [("vit", True), ("vit", False), ("siglip", True), ("siglip", False)]
)
def test_the_clients_own_copy_is_used_while_it_is_intact(hub, monkeypatch, name, has_links):
    spec = checkpoints.find(f"hf:me/{name}")
    monkeypatch.setattr(
        file_download, "xet_get", lambda incomplete_path, **_: incomplete_path.write_bytes(WEIGHTS)
    )
    path = Path(hf_hub_download(f"me/{name}", "model.safetensors", revision=COMMIT))
    if not (has_links and path.is_symlink()):  # As on Windows. The hub is asked for the hash once.
        path.unlink()
        path.write_bytes(WEIGHTS)
        assert checkpoints.locate(spec, "pretrained") == path
    hub.go_offline()
    assert checkpoints.locate(spec, "pretrained") == path
    path.chmod(0o644)
    path.write_bytes(half_zeroed(WEIGHTS))
    with pytest.raises(StackfoldError, match="could not be downloaded"):
        checkpoints.locate(spec, "pretrained")


def test_weights_that_git_stores_are_checked_by_its_hash(hub):
    hub.hash = lambda content: hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    download("vit").write_bytes(half_zeroed(WEIGHTS))
    assert download("vit").read_bytes() == WEIGHTS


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
