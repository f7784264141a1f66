"""From class names to vectors. The tower runs on this machine, and only for new captions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from ..backbones import TEXT_TOWER, BackboneError, siglip_text_tower
from ..data.class_names import Classes, in_words
from ..errors import StackfoldError, first_line
from ..settings.members import PRETRAINED
from ..store.cache import Cache
from ..utils.hashing import content_digest
from ..utils.log import progress_bar
from . import checkpoints
from .device import CPU, release_memory

_TITLE = "SigLIP 2's text tower"
_TOKENIZER = "tokenizer.model"


def class_vectors(classes: Classes, weights: str = PRETRAINED) -> np.ndarray:
    """(classes, width) unit vectors. `weights` is the setting of that name."""
    # The bare words do better than a sentence such as "this is a photo of ...".
    vectors = caption_vectors(in_words(classes), weights)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def caption_vectors(captions: Sequence[str], weights: str = PRETRAINED) -> np.ndarray:
    tower = checkpoints.identify(TEXT_TOWER, weights, seed=0), TEXT_TOWER.architecture_digest()
    cache = Cache.default().activations({"text_tower": tower})
    digests = [content_digest(caption.encode(errors="replace")) for caption in captions]
    if new := cache.missing(digests):
        by_digest = dict(zip(digests, captions, strict=True))
        cache.add(new, {"vector": _encode([by_digest[digest] for digest in new], weights)})
    return cache.read(digests)["vector"]


def tokenize(captions: Sequence[str], tokenizer: Path) -> list[list[int]]:
    """Each caption's tokens, cut or padded to the tower's length. It reads the padding too."""
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_proto=tokenizer.read_bytes())
    length = TEXT_TOWER.architecture["tokens"]
    cut = (pieces.encode(caption.encode(errors="replace"))[: length - 1] for caption in captions)
    return [[*tokens, pieces.eos_id(), *[pieces.pad_id()] * length][:length] for tokens in cut]


def _encode(captions: Sequence[str], weights: str) -> np.ndarray:
    path, tokenizer = _files(weights)
    vectors = []
    try:
        tokenized = tokenize(captions, tokenizer)
        with CPU.scope():
            network = siglip_text_tower.load(TEXT_TOWER, path)
        with CPU.scope(), progress_bar("Reading class names", len(captions), "names") as bar:
            # One at a time, so that a vector does not depend on the other captions.
            for tokens in tokenized:
                embedded = siglip_text_tower.look_up(tokens, path)
                vectors.append(network.predict_on_batch(embedded[None])[0])
                bar.update()
    except (BackboneError, SafetensorError, OSError, RuntimeError) as error:
        raise StackfoldError(
            f"{_TITLE} cannot be read from {path.parent}. It needs the whole {path.name} of "
            f"huggingface.co/{TEXT_TOWER.checkpoint.repository}, with its {_TOKENIZER} beside it."
            f"\n({first_line(error)})"
        ) from error
    release_memory()
    return np.array(vectors)


def _files(weights: str) -> tuple[Path, Path]:
    """The weights and the tokenizer. The whole table of tokens is fetched, whatever the names."""
    if weights == PRETRAINED:
        source = TEXT_TOWER.checkpoint
        path = checkpoints.download(_TITLE, source, unused=TEXT_TOWER.family.unused)
        return path, checkpoints.download("Its tokenizer", source, _TOKENIZER)
    if (found := checkpoints.locate(TEXT_TOWER, weights)) is None:
        raise StackfoldError("Class names need pretrained weights, and --weights is none.")
    return found, found.with_name(_TOKENIZER)
