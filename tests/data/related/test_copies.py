"""Copies are told from look-alikes."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from helpers import picture, save
from PIL import Image, ImageDraw

from stackfold.data.images.decode import Decoding
from stackfold.data.related.duplicates import Thumbnail, find_copies
from stackfold.utils.hashing import file_digest


def copies_among(paths, exact_only=False):
    return find_copies(
        [Thumbnail.at(path, file_digest(path), Decoding()) for path in paths], exact_only
    )


def resized_jpeg(source, target, scale=0.75, quality=85):
    image = Image.open(source)
    size = round(image.width * scale), round(image.height * scale)
    return save(image.resize(size, Image.Resampling.LANCZOS), target, quality=quality)


def test_copies_are_told_from_look_alike_solar_cells():
    cells = sorted((files("elpv_dataset") / "data" / "images").iterdir())[:600]
    planted = [
        resized_jpeg(cell, Path(f"{index}.jpg"), (0.5, 0.75, 1.3)[index % 3], (70, 90)[index % 2])
        for index, cell in enumerate(cells[:100])
    ]
    numbers = copies_among(cells + planted)
    assert (numbers[600:] == numbers[:100]).sum() >= 95
    assert len(set(numbers[:600])) >= 597
    assert len(set(copies_among([cells[0], planted[0], cells[0]], exact_only=True))) == 2


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_one_scratch_is_not_a_copy(suffix):
    part = picture(0, size=(1200, 900))
    scratched = part.copy()
    ImageDraw.Draw(scratched).line((500, 400, 530, 410), fill=(230, 230, 230))
    paths = [save(image, Path(f"{i}{suffix}")) for i, image in enumerate((part, scratched))]
    assert len(set(copies_among(paths))) == 2


def test_a_fixed_cameras_shots_are_distinct_and_a_copy_among_them_is_found():
    scene, rng = np.asarray(picture(0, size=(128, 128))), np.random.default_rng(0)
    noisy = (
        (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype("uint8") for _ in range(30)
    )
    shots = [save(Image.fromarray(shot), Path(f"{i}.png")) for i, shot in enumerate(noisy)]
    numbers = copies_among([*shots, save(Image.open(shots[3]), Path("copy.jpg"), quality=95)])
    assert len(set(numbers)) == 30
    assert numbers[-1] == numbers[3]


def test_another_colour_is_not_a_copy():
    shades = (Image.new("RGB", (64, 64), colour) for colour in ((200, 0, 0), (0, 102, 0)))
    assert len(set(copies_among([save(s, Path(f"{i}.png")) for i, s in enumerate(shades)]))) == 2


def test_many_versions_of_a_picture_are_all_copies():
    cell = Image.open(files("elpv_dataset") / "data" / "images" / "cell0001.png")
    paths = [save(cell, Path(f"{q}.webp"), quality=q) for q in (95, 90, 85)]
    for kernel in (Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BILINEAR):
        paths.append(save(cell.resize((224, 224), kernel), Path(f"{kernel}.jpg"), quality=90))
    assert len(set(copies_among([save(cell, Path("cell.png")), *paths]))) == 1


def test_a_faint_scratch_on_a_textured_part_is_not_a_copy():
    cell = np.array(Image.open(files("elpv_dataset") / "data" / "images" / "cell0001.png"))
    clean = save(Image.fromarray(cell), Path("clean.png"))
    cell[150, 100:140] -= 20
    assert len(set(copies_among([clean, save(Image.fromarray(cell), Path("faint.png"))]))) == 2


def test_a_large_photo_is_a_copy_when_re_encoded_but_not_when_scratched():
    photo = picture(0, size=(2400, 1600))
    paths = [save(photo, Path(f"{quality}.jpg"), quality=quality) for quality in (92, 75)]
    ImageDraw.Draw(photo).line((900, 800, 960, 810), fill=(230, 230, 230))
    first, copy, scratched = copies_among([*paths, save(photo, Path("scratched.jpg"), quality=92)])
    assert first == copy != scratched
