"""Promise 10: an image keeps its split and fold for the life of a run."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image
from scenes import animal, distinct_rows, folds, listed, parted, scene, split, version

from stackfold.data.placements import Placements
from stackfold.errors import StackfoldError
from stackfold.settings.splits import SplitSettings


@pytest.fixture
def rows():
    return distinct_rows(range(40))


@pytest.fixture
def first(rows):
    return split(rows)


def test_10_corrected_labels_and_another_seed_move_nothing(rows, first):
    relabelled = [replace(row, label=animal(n // 3)) for n, row in enumerate(rows)]
    assert folds(split(relabelled, first, seed=7)) == folds(first)


def test_10_renaming_changes_nothing_even_when_names_are_swapped(rows, first):
    renamed = [replace(row, id=other.id) for row, other in zip(rows, rows[::-1], strict=True)]
    assert split(renamed[::-1], first).dataset.fingerprint == first.dataset.fingerprint


@pytest.mark.parametrize(
    ("name_of", "change"),
    [
        (lambda n: f"{n}.png", lambda image: image.crop((9, 9, 60, 60))),
        (lambda n: f"{n}.jpg", lambda image: image.crop((9, 9, 60, 60))),
        (lambda n: f"moved/{39 - n}.jpg", lambda image: image.resize((100, 100))),
    ],
)
def test_10_an_edited_or_converted_image_keeps_its_place(rows, first, name_of, change):
    edited = [listed(name_of(n), change(Image.open(r.path)), r.label) for n, r in enumerate(rows)]
    after = folds(split(edited[::-1], first, seed=1))
    assert [after[row.id] for row in edited] == list(folds(first).values())


def test_10_an_image_that_is_put_back_returns_to_its_place(rows, first):
    between = split(rows[15:] + distinct_rows(range(40, 55)), first)
    assert folds(split(rows, between)) == folds(first)


def test_10_images_that_come_one_at_a_time_fill_the_shares(rows):
    checked = split(rows[:20])
    for size in range(21, 41):
        before, checked = folds(checked), split(rows[:size], checked, guess=False)
        assert before.items() <= folds(checked).items()
    held = Counter((sample.label, sample.fold) for sample in checked.dataset.samples)
    assert held["cat", None] == held["dog", None] == 4
    assert {size for (_, fold), size in held.items() if fold is not None} <= {3, 4}


def test_10_new_images_follow_their_relatives(rows, first):
    versions = [listed(f"v{n}.png", version(scene(n), n), "cat") for n in range(40)]
    after = folds(split(versions + rows, first))
    assert [after[row.id] for row in versions] == list(folds(first).values())


def test_a_file_that_becomes_a_copy_goes_with_its_original(rows, first):
    copies = [listed(row.id, scene(0), "cat") for row in rows[1:4]]
    assert parted(split([rows[0], *copies, *rows[4:]], first)) == []


def test_a_corrected_label_changes_no_group():
    """After the correction, one clip is most of a class."""
    rows = [listed(f"clip{n // 10}_{n}.png", scene(n), animal(n // 10)) for n in range(80)]
    first = split(rows)
    corrected = [replace(row, label="owl") if n < 10 else row for n, row in enumerate(rows)]
    corrected[79] = replace(rows[79], label="owl")
    units = [[s.unit for s in c.dataset.samples] for c in (first, split(corrected, first))]
    assert units[0] == units[1]


def test_places_are_taken_from_a_table_of_samples_without_digests(rows):
    old = split(rows, seed=3, folds=3)
    samples = [replace(sample, digest="") for sample in old.dataset.samples]
    placements = Placements.of(samples, SplitSettings(seed=3))
    earlier = SimpleNamespace(placements=placements, grouping=old.grouping)
    assert split(rows[::-1], earlier).dataset.fingerprint == old.dataset.fingerprint


@pytest.mark.parametrize(
    ("change", "settings", "said"),
    [
        (lambda n: {}, {"folds": 3}, "--folds 5, not 3"),
        (lambda n: {}, {"test_size": 0}, "--test-size 0.2, not 0"),
        (lambda n: {"split": "test" if n < 8 else "train"}, {}, "between training and the test"),
        (lambda n: {"fold": str(n % 5)}, {}, "to another fold"),
        (lambda n: {"group": f"g{n // 4}"}, {}, "parts a group"),
    ],
)
def test_a_change_that_needs_a_new_split_is_refused(rows, first, change, settings, said):
    changed = [replace(row, **change(n)) for n, row in enumerate(rows)]
    with pytest.raises(StackfoldError, match=f"(?s){said}.*--resplit"):
        split(changed, first, **settings)


@pytest.mark.parametrize("fold", [None, 4])
def test_an_emptied_part_is_refused(rows, first, fold):
    with pytest.raises(StackfoldError, match=r"No image of .* is left.*--resplit"):
        split([row for row in rows if folds(first)[row.id] != fold], first)


def test_a_later_guess_moves_nothing_and_is_pointed_out(rows, first, caplog):
    rows = [replace(row, fields={"patient": f"p{n // 4}"}) for n, row in enumerate(rows)]
    assert folds(split(rows, first)) == folds(first)
    assert "--resplit" in caplog.text
