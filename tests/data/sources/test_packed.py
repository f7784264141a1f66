"""Images that come inside a zip or a Parquet file."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pyarrow.parquet
import pytest
from helpers import picture

from stackfold.data.sources import list_labelled, list_unlabelled, unpacked
from stackfold.errors import StackfoldError
from stackfold.settings.data import DataSettings

CACHE = Path("unpacked")
PETS = {f"pets/{label}/{i}.jpg": f"{label} {i}" for label in ("cat", "café") for i in range(3)}


def pack(files):
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return Path("pets.zip")


def read(data="pets.zip", **settings):
    return list_labelled(DataSettings(data=data, **settings), CACHE)


def test_a_zip_is_read_like_its_folder():
    pack({"pets/": "", **PETS, "__MACOSX/pets/cat/._0.jpg": "?", "pets\\cat\\3.jpg": "cat 3"})
    rows = read()
    assert [row.label for row in rows] == ["café"] * 3 + ["cat"] * 4
    assert all(row.path.read_text("utf-8") == f"{row.label} {row.path.stem}" for row in rows)
    assert all(row.path.is_relative_to(CACHE) for row in rows)


def test_a_zip_of_images_to_predict():
    path = pack({**PETS, "notes.md": "?"})
    rows = list_unlabelled([path], DataSettings(exclude="café"), unpack_to=CACHE)
    assert [(row.id, row.path.read_text()) for row in rows] == [
        (str(path / f"pets/cat/{i}.jpg"), f"cat {i}") for i in range(3)
    ]


def test_a_table_inside_a_zip():
    pack({"i/1.jpg": "1", "i/2.jpg": "2", "labels.csv": "image,label\n1,a\n2,b"})
    assert [(row.id, row.label) for row in read()] == [("i/1.jpg", "a"), ("i/2.jpg", "b")]


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_text("cat 9"),
        lambda path: shutil.copy(path, path.with_name("9.jpg")),
        lambda path: shutil.rmtree(path.parents[2]),
    ],
)
def test_a_damaged_cache_is_never_used(damage):
    pack(PETS)
    rows = read()
    damage(rows[-1].path)
    assert read() == rows


def test_a_sound_cache_is_not_written_again():
    pack(PETS)
    before = read()[0].path.stat()
    after = read()[0].path.stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(
    "name", ["../up.jpg", "pets\\..\\..\\up.jpg", "C:/up.jpg", "{here}/up.jpg"]
)
def test_nothing_is_written_outside_the_cache(name):
    pack({**PETS, name.format(here=Path.cwd().as_posix()): "?"})
    with pytest.raises(StackfoldError, match="outside its folder"):
        read()
    assert not list(Path().rglob("*.jpg"))


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-30], lambda content: content.replace(b"cat 2", b"cat 7")]
)
def test_a_damaged_zip_leaves_nothing(damage):
    path = pack(PETS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StackfoldError, match="damaged"):
        read()
    assert not list(Path().rglob("*.jpg"))


def test_the_unpacked_size_is_limited(monkeypatch):
    pack(PETS)
    monkeypatch.setattr(unpacked, "MAX_BYTES", 20)
    with pytest.raises(StackfoldError, match="the limit is"):
        read()
    assert not CACHE.exists()


def test_a_folder_of_zips_says_what_to_do():
    pack({"train.zip": "?", "test1.zip": "?"})
    with pytest.raises(StackfoldError, match=r"Unpack the zip files in it first: test1\.zip"):
        read()


def test_parquet_files_that_hold_the_images():
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    Path("set/data").mkdir(parents=True)
    for split, labels in {"train": [0, 1, 1], "validation": [1, 0], "test": [-1]}.items():
        records = []
        for label in labels:
            picture(label + 1).save(content := io.BytesIO(), "PNG")
            records.append({"image": {"bytes": content.getvalue(), "path": "a"}, "label": label})
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pyarrow.Table.from_pylist(records, metadata=metadata)
        pyarrow.parquet.write_table(table, f"set/data/{split}-00000-of-00001.parquet")

    picture(9).save("set/figure.png")
    rows = [row for row in read("set") if row.label]
    sides = [
        ("train", "cat"),
        *[("train", "dog")] * 2,
        ("validation", "dog"),
        ("validation", "cat"),
    ]
    assert [(row.split, row.label) for row in rows] == sides
    assert len({(row.label, row.digest) for row in rows}) == 2
    alone = read("set/data/validation-00000-of-00001.parquet")
    assert [(row.split, row.label) for row in alone] == [("", "dog"), ("", "cat")]


@pytest.mark.parametrize(
    ("image", "fields"),
    [
        (lambda i: {"bytes": b"%d" % i, "path": None}, []),
        (lambda i: b"%d" % i, []),
        (lambda i: {"bytes": b"%d" % i, "path": f"may/p{i}.png"}, ["may", "p0", "p0"]),
    ],
)
def test_the_fields_of_a_parquet_image_come_from_its_stored_name_only(image, fields):
    records = [{"image": image(i), "label": "ab"[i % 2]} for i in range(4)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "a.parquet")
    rows = read("a.parquet")
    assert [row.path.read_text() for row in rows] == list("0123")
    assert list(rows[0].fields.values()) == fields


CLASS_LABEL = {"_type": "ClassLabel", "names": ["spot, dark", "rust"]}


@pytest.mark.parametrize("feature", [{"_type": "List", "feature": CLASS_LABEL}, [CLASS_LABEL]])
def test_parquet_with_lists_of_classes_and_images_stored_as_paths(feature):
    records = []
    for i, labels in enumerate([[0], [0, 1], [], [1]]):
        Path(f"{i}.png").write_text(str(i))
        records.append({"image": {"bytes": None, "path": f"{i}.png"}, "labels": labels})
    schema = pyarrow.Table.from_pylist(
        [{"image": {"bytes": b"", "path": ""}, "labels": [0]}]
    ).schema
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    table = pyarrow.Table.from_pylist(records, schema.with_metadata(metadata))
    pyarrow.parquet.write_table(table, "a.parquet")
    assert [(row.path.read_text(), row.label) for row in read("a.parquet")] == [
        ("0", "spot, dark"),
        ("1", "rust|spot, dark"),
        ("2", "(none)"),
        ("3", "rust"),
    ]
