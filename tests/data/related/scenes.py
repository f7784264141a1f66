"""Pictures with enough detail to have versions, and short ways to list and split them."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from helpers import save
from PIL import Image, ImageEnhance, ImageOps

from stackfold.data.checks import check_and_split
from stackfold.data.dataset import Row
from stackfold.data.fields import path_fields
from stackfold.data.grouping import Decided
from stackfold.data.images.decode import Decoding
from stackfold.settings.splits import SplitSettings
from stackfold.utils.hashing import file_digest


def scene(seed, size=(72, 72)):
    coarse = np.random.default_rng(seed).integers(0, 220, (size[1] // 6, size[0] // 6, 3))
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def version(image, seed):
    """Perhaps mirrored, turned a little and by quarters, cropped and recoloured."""
    rng = np.random.default_rng(seed)
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    image = image.rotate(rng.uniform(-10, 10) + 90 * rng.integers(4), Image.Resampling.BILINEAR)
    left, top = rng.uniform(0, 0.12, 2) * image.size
    image = image.crop((left, top, left + 0.88 * image.width, top + 0.88 * image.height))
    for change in (ImageEnhance.Brightness, ImageEnhance.Color):
        image = change(image).enhance(rng.uniform(0.8, 1.2))
    return image


def animal(number):
    return ("cat", "dog")[number % 2]


def listed(name, image, label, fields=None, **more):
    path = save(image, Path(name))
    fields = (fields or {}) | path_fields(path.parts[:-1], path.stem)
    return Row(name, path, label, digest=file_digest(path), fields=fields, **more)


def distinct_rows(numbers):
    return [listed(f"{number}.png", scene(number), animal(number)) for number in numbers]


def split(rows, earlier=None, guess=True, **settings):
    placements = earlier and earlier.placements.model_validate_json(
        earlier.placements.model_dump_json()
    )
    decided = earlier and Decided(earlier.grouping)
    return check_and_split(
        rows, SplitSettings(**settings), Decoding(), guess, placements, decided=decided
    )


def folds(checked):
    """Each image's fold by its id, with None for the test set."""
    return {sample.id: sample.fold for sample in checked.dataset.samples}


def tied(checked):
    """The ids in each unit of several images."""
    units = defaultdict(set)
    for sample in checked.dataset.samples:
        units[sample.unit].add(sample.id)
    return {frozenset(ids) for ids in units.values() if len(ids) > 1}


def parted(checked):
    where = folds(checked)
    return [ids for ids in tied(checked) if len({where[name] for name in ids}) > 1]
