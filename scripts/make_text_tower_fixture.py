"""Regenerate tests/fixtures/text_tower.npz: what transformers makes of some captions.

It holds the tokens and vectors of the real text tower, and the output of the tiny SigLIP checkpoint
in parity.npz. It needs torch and transformers. An argument names a local copy of the checkpoint.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from backbones.siglip_text_tower import TEXT_TOWER  # noqa: E402

FIXTURES = ROOT / "tests" / "fixtures"
CAPTIONS = [
    "this is a photo of t-shirt.",
    "this is a photo of smörgåstårta, 2 × 500 g.",  # noqa: RUF001
    "this is a photo of 猫.",
    "this is a photo of " + "a very long description, " * 20,
]


load = partial(transformers.SiglipTextModel.from_pretrained, use_kernels=False)


def of_real_tower(source: str) -> dict[str, np.ndarray]:
    revision, length = TEXT_TOWER.checkpoint.revision, TEXT_TOWER.architecture["tokens"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, revision=revision)
    model = load(source, revision=revision)
    tokens = tokenizer(CAPTIONS, padding="max_length", truncation=True, max_length=length)
    vectors = model(torch.tensor(tokens["input_ids"])).pooler_output
    return {"captions": CAPTIONS, "tokens": tokens["input_ids"], "vectors": vectors.numpy()}


def of_tiny_tower() -> dict[str, np.ndarray]:
    with np.load(FIXTURES / "parity.npz") as parity, tempfile.TemporaryDirectory() as folder:
        for name in ("config.json", "model.safetensors"):
            parity[f"files/siglip/{name}"].tofile(Path(folder, name))
        model = load(folder)
    tokens = np.random.default_rng(0).integers(0, 8, 64)
    vector = model(torch.tensor(tokens[None])).pooler_output[0]
    return {"tiny_tokens": tokens, "tiny_vector": vector.numpy()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    source = sys.argv[1] if sys.argv[1:] else TEXT_TOWER.checkpoint.repository
    np.savez_compressed(FIXTURES / "text_tower.npz", **of_real_tower(source), **of_tiny_tower())
