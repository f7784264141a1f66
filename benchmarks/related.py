"""How well related images are found, and what it costs.

    python benchmarks/related.py recall FOLDER...     planted versions of the folder's images
    python benchmarks/related.py scale 5000 50000     `prepare` on that many small images, and again
                                                      after corrections that add 100
    python benchmarks/related.py photos               12-megapixel photos, and copies of them

`scale --command PROGRAM` times another installation of stackfold on the same images.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from stackfold.data.checks import check_and_split
from stackfold.data.dataset import Row
from stackfold.data.images.decode import Decoding
from stackfold.data.related.duplicates import Thumbnail, find_copies
from stackfold.settings.splits import SplitSettings
from stackfold.utils.hashing import file_digest

N_ORIGINALS, N_PLANTED = 500, 100


def mild(image: Image.Image, rng: random.Random) -> Image.Image:
    """Perhaps mirrored, turned by up to 10 degrees, cropped to 89% and brightened or dimmed."""
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    image = _cropped(image.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR), 0.89, 0.89, rng)
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.85, 1.15))


def strong(image: Image.Image, rng: random.Random) -> Image.Image:
    """Also given quarter turns, cropped to 70-95% of each side, and recoloured by up to 30%."""
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    image = image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    image = image.rotate(90 * rng.randrange(4), expand=True)
    image = _cropped(image, rng.uniform(0.7, 0.95), rng.uniform(0.7, 0.95), rng)
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = change(image).enhance(rng.uniform(0.7, 1.3))
    return image


def _cropped(image: Image.Image, across: float, down: float, rng: random.Random) -> Image.Image:
    left, top = rng.uniform(0, 1 - across), rng.uniform(0, 1 - down)
    return image.crop(tuple(np.multiply((left, top, left + across, top + down), image.size * 2)))


def recall(folder: Path, scratch: Path) -> None:
    rng = random.Random(0)
    originals = rng.sample(sorted(folder.iterdir()), N_ORIGINALS)
    kinds: list[Callable[[Image.Image, random.Random], Image.Image]] = [mild, strong]
    planted = [scratch / f"{index}.jpg" for index in range(len(kinds) * N_PLANTED)]
    for index, path in enumerate(planted):
        with Image.open(originals[index]) as image:
            kinds[index // N_PLANTED](image.convert("RGB"), rng).save(path)
    rows = [
        Row(str(index), path, str(index % 2), digest=file_digest(path))
        for index, path in enumerate(originals + planted)
    ]
    checked = check_and_split(rows, SplitSettings(), Decoding(), guess_groups=True)
    units = np.array([sample.unit for sample in checked.dataset.samples])
    found = (units[: len(planted)] == units[N_ORIGINALS:]).reshape(len(kinds), -1).mean(axis=1)
    print(f"{folder} | mild {found[0]:.0%} | strong {found[1]:.0%} | {checked.grouping.largest}")


def mottled(seed: int, size: tuple[int, int]) -> Image.Image:
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def scale(n_images: int, commands: list[list[str]], scratch: Path) -> None:
    for label in range(10):
        (scratch / "images" / f"class{label}").mkdir(parents=True)
    for index in range(n_images):
        mottled(index, (64, 64)).save(scratch / "images" / f"class{index % 10}" / f"{index}.jpg")
    lines = ["id,label", *(f"class0/{10 * n}.jpg,class1" for n in range(50))]
    for index in range(n_images, n_images + 100):
        mottled(index, (64, 64)).save(scratch / f"{index}.jpg")
        lines.append(f"{scratch / f'{index}.jpg'},class2")
    time.sleep(2)  # The hash of a newer file is not remembered.
    for number, command in enumerate(commands):
        run = scratch / f"run{number}"
        options = ["prepare", "--data", scratch / "images", "--run", run, "--overwrite"]
        cache = os.environ | {"STACKFOLD_CACHE": str(scratch / f"cache{number}")}
        for step in ("first", "corrected"):
            started, cpu_before = time.monotonic(), _children_cpu()
            subprocess.run(
                [*command, *map(str, options)], check=True, capture_output=True, env=cache
            )
            wall, cpu = time.monotonic() - started, _children_cpu() - cpu_before
            print(f"{n_images} images | {command[0]} | {step} | {wall:.1f} s | {cpu:.1f} CPU-s")
            (run / "corrections.csv").write_text("\n".join(lines), encoding="utf-8")


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def photos(scratch: Path, n_photos: int = 5) -> None:
    grain = np.random.default_rng(0).integers(0, 8, (3000, 4000, 1), dtype=np.uint8)
    for index in range(n_photos):
        photo = Image.fromarray(np.asarray(mottled(index, (4000, 3000))) // 8 * 7 + grain)
        for quality in (92, 80):
            photo.save(scratch / f"{index}-{quality}.jpg", quality=quality)
    started = time.process_time()
    looks = [Thumbnail.at(path, path.name, Decoding()) for path in scratch.iterdir()]
    read = time.process_time()
    n_pairs = len(looks) - len(set(find_copies(looks, exact_only=False)))
    print(f"{len(looks) / (read - started):.0f} photos read in a CPU-second")
    print(f"{(time.process_time() - read) / n_pairs:.2f} CPU-seconds for each of {n_pairs} pairs")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["recall", "scale", "photos"])
    parser.add_argument("inputs", nargs="*", default=[""])
    parser.add_argument("--command", action="append", default=[])
    arguments = parser.parse_args()
    commands = [[sys.executable, "-m", "stackfold"], *([name] for name in arguments.command)]
    for given in arguments.inputs:
        with tempfile.TemporaryDirectory() as scratch:
            if arguments.measure == "recall":
                recall(Path(given), Path(scratch))
            elif arguments.measure == "scale":
                scale(int(given), commands, Path(scratch))
            else:
                photos(Path(scratch))


if __name__ == "__main__":
    main()
