"""The text tower against transformers, through scripts/make_text_tower_fixture.py."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stackfold.backbones import siglip_text_tower
from stackfold.backbones.siglip_text_tower import TEXT_TOWER
from stackfold.errors import StackfoldError
from stackfold.members import text_tower

FIXTURES = Path(__file__).parents[1] / "fixtures"
REFERENCE = np.load(FIXTURES / "text_tower.npz")


def assert_close(found, expected):
    assert np.linalg.norm(found - expected) < 3e-5 * np.linalg.norm(expected)


def test_a_tiny_tower_matches_its_reference(cpu):
    path = Path("model.safetensors")
    np.load(FIXTURES / "parity.npz")["files/siglip/model.safetensors"].tofile(path)
    sizes = {"blocks": 3, "heads": 2, "width": 8, "mlp_width": 12}
    spec = replace(TEXT_TOWER, architecture={**TEXT_TOWER.architecture, **sizes})
    embedded = siglip_text_tower.look_up(REFERENCE["tiny_tokens"].tolist(), path)
    found = siglip_text_tower.load(spec, path).predict_on_batch(embedded[None])
    assert_close(found[0], REFERENCE["tiny_vector"])


def test_the_real_tower_and_its_tokenizer_match_their_reference(monkeypatch):
    try:
        files = text_tower._files("pretrained")
    except StackfoldError:
        pytest.skip("needs the pretrained weights, and huggingface.co cannot be reached")
    monkeypatch.setattr(text_tower, "_files", lambda weights: files)  # Hash them only once.
    captions = REFERENCE["captions"].tolist()
    assert text_tower.tokenize(captions, files[1]) == REFERENCE["tokens"].tolist()
    assert_close(text_tower.caption_vectors(captions), REFERENCE["vectors"])
