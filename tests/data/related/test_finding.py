"""Promise 9: related images lie on one side of every split, and look-alikes do not chain."""

import re
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from helpers import SHARED, needs_shared, picture
from PIL import Image
from scenes import animal, distinct_rows, folds, listed, parted, scene, split, tied, version

from stackfold.data.dataset import Row


def test_9_versions_are_found_by_their_pixels_alone():
    rows = [
        listed(f"{3 * n + k}.jpg", version(scene(n), [n, k]), animal(n))
        for n in range(30)
        for k in range(3)
    ]
    checked = split(rows)
    assert tied(checked) == {frozenset(row.id for row in rows[n : n + 3]) for n in range(0, 90, 3)}
    assert parted(checked) == []
    assert checked.grouping.summary == (
        "Tied 90 of 90 images into 30 groups (the largest has 3), by pixels."
    )
    assert len({sample.group for sample in checked.dataset.samples}) == 30
    assert tied(split(rows, guess=False)) == set()


@pytest.mark.parametrize("shift_of", [lambda f: 4 * f, lambda f: f // 15 * 8])
def test_9_a_long_clip_stays_whole(shift_of):
    strip, rng = np.asarray(scene(999, (320, 72))), np.random.default_rng(0)
    shots = (strip[:, shift_of(f) :][:, :72] + rng.integers(0, 30, (72, 72, 1)) for f in range(60))
    frames = [
        listed(f"{1000 + f}.png", Image.fromarray(shot.astype(np.uint8)), "cat")
        for f, shot in enumerate(shots)
    ]
    assert tied(split(frames + distinct_rows(range(140)))) == {frozenset(r.id for r in frames)}


def test_unrelated_smooth_pictures_stand_alone():
    checked = split([listed(f"{n}.png", picture(n, n % 2), animal(n)) for n in range(150)])
    assert (checked.grouping.n_tied, {s.group for s in checked.dataset.samples}) == (0, {""})


def test_a_fixed_camera_makes_no_lump():
    view, rng = np.asarray(scene(0)), np.random.default_rng(0)
    shots = (Image.fromarray(view + rng.integers(0, 9, view.shape, np.uint8)) for _ in range(60))
    checked = split([listed(f"{n}.png", shot, animal(n)) for n, shot in enumerate(shots)])
    assert checked.grouping.largest <= 3


def test_solar_cells_make_no_lump_and_their_versions_are_found():
    cells = sorted((files("elpv_dataset") / "data" / "images").iterdir())[::10]
    rows = [Row(str(n), cell, animal(n), digest=f"{n:032}") for n, cell in enumerate(cells)]
    rows += [listed(f"v{n}.jpg", version(Image.open(cells[6 * n]), n), "cat") for n in range(40)]
    checked = split(rows)
    unit = {sample.id: sample.unit for sample in checked.dataset.samples}
    assert sum(unit[f"v{n}.jpg"] == unit[str(6 * n)] for n in range(40)) >= 30
    assert checked.grouping.largest <= 15
    assert np.ptp(np.bincount(checked.dataset.train.folds)) <= 2


def subjects(sizes, name="{c}/clip{s}/{n}.png", column=""):
    """Subjects of these sizes, whose classes alternate."""
    return [
        listed(
            name.format(c=animal(s), s=s, n=n),
            scene(n),
            animal(s),
            fields={column: str(s)} if column else {},
        )
        for n, s in enumerate(np.repeat(range(len(sizes)), sizes).tolist())
    ]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"name": "{c}/{n}_video{s}.png"},
        {"name": "{n}.png", "column": "patient_id"},
    ],
)
@pytest.mark.parametrize(("n_subjects", "n_folds"), [(4, 2), (5, 2), (6, 2)])
def test_9_a_few_groups_stay_whole_in_fewer_folds(layout, n_subjects, n_folds):
    rows = subjects([6] * n_subjects, **layout)
    first = split(rows)
    assert (len(tied(first)), parted(first), first.dataset.n_folds) == (n_subjects, [], n_folds)
    assert first.grouping.given_up == ()
    assert split(rows, first).dataset.fingerprint == first.dataset.fingerprint


@pytest.mark.parametrize("n_subjects", range(5, 11))
def test_no_fold_of_a_few_groups_gives_its_class_away(n_subjects):
    train = split(subjects([4] * n_subjects)).dataset.train
    assert {len(set(train.labels[train.folds == fold])) for fold in set(train.folds)} == {2}


@pytest.mark.parametrize(("n_subjects", "n_tested"), [(5, 1), (6, 2)])
def test_the_test_set_has_two_classes_if_training_can_spare_a_group(n_subjects, n_tested, caplog):
    dataset = split(subjects([6] * n_subjects)).dataset
    assert len(set(dataset.test.labels)) == n_tested
    assert np.bincount(dataset.train.labels).tolist() == [12, 12]
    assert ("The test set holds only the class" in caplog.text) == (n_tested == 1)


@pytest.mark.parametrize(
    ("sizes", "layout", "settings", "said"),
    [
        ([6] * 5, {}, {"folds": 5}, "related by the subjects .* are not kept together"),
        ([12, 12], {}, {}, "Too large .* 'cat/clip0', 'dog/clip1'"),
        ([12, 12], {"name": "{n}.png", "column": "patient"}, {}, "'1' in the column 'patient'"),
        ([16, 4, 4, 4, 4, 4], {}, {}, "^Tied 20 .* Too large .* 'cat/clip0'"),
    ],
)
def test_what_is_given_up_is_said(sizes, layout, settings, said):
    grouping = split(subjects(sizes, **layout), **settings).grouping
    assert re.search(said, grouping.summary)
    assert grouping.summary.endswith(grouping.given_up[-1])
    assert "No two" not in grouping.summary


def test_a_clip_that_only_the_pixels_show_is_named_if_too_large():
    strip = scene(999, (200, 72))
    frames = [
        listed(f"{100 + f}.png", strip.crop((4 * f, 0, 4 * f + 72, 72)), "cat") for f in range(20)
    ]
    assert "'like 100.png (20)'" in split(frames + distinct_rows(range(20))).grouping.summary


@pytest.mark.parametrize(("n_clips", "has_true_score"), [(2, False), (6, True)])
def test_one_clip_for_each_class_gives_no_true_score(n_clips, has_true_score):
    grouping = split(subjects([24 // n_clips] * n_clips)).grouping
    assert (grouping.has_true_score, len(grouping.parted)) == (has_true_score, 2 * (n_clips == 2))


def test_a_blank_frame_or_a_misfiled_copy_parts_no_patient():
    rows = subjects([4] * 12, "{n}.png", "eid")
    for n in range(0, 32, 4):
        rows[n] = listed(f"{n}.png", Image.new("RGB", (72, 72)), rows[n].label, rows[n].fields)
    rows[40] = listed("40.png", scene(44), rows[40].label, rows[40].fields)
    checked = split(rows)
    assert [name for name, _ in checked.excluded] == [f"{n}.png" for n in range(4, 32, 4)]
    assert sorted(map(len, tied(checked))) == [3] * 7 + [4] * 3 + [8]


def test_3_test_labels_make_no_field_a_group():
    """Only the test labels follow the field."""
    rows = [
        replace(row, split="test") if n >= 24 else replace(row, label=animal(n))
        for n, row in enumerate(subjects([4] * 24, "{n}.png", "eid"))
    ]
    assert "eid" not in split(rows).grouping.fields
    assert "eid" in split([replace(row, split="") for row in rows]).grouping.fields


@needs_shared
def test_13_the_screws_positions_are_found_by_their_look(prepared):
    said = prepared(SHARED / "data" / "screws" / "images.csv").said
    assert "690 of 690 images into 15 groups (the largest has 46), by the column 'position'" in said


def test_subjects_that_are_the_classes_are_no_groups():
    rows = [listed(f"subject{n % 8}/{n}.png", scene(n), f"subject{n % 8}") for n in range(48)]
    assert split(rows).grouping.summary.startswith("No two of these images seem related")


def test_a_stem_that_is_the_class_under_another_name_is_no_group():
    rows = [listed(f"n0{n % 8}_{n}.png", scene(n), f"class {n % 8}") for n in range(48)]
    assert tied(split(rows)) == set()


@pytest.fixture
def own_split():
    """Patients of four images, who cross the user's folds, and one who crosses the test set."""
    return [
        replace(
            row,
            fields={"patient": f"p{(n + 2) // 4}"},
            split="test" if n < 12 else "train",
            fold="" if n < 12 else str(n % 3),
        )
        for n, row in enumerate(distinct_rows(range(48)))
    ]


def test_a_guess_that_crosses_the_users_split_drops_and_moves_nothing(own_split):
    checked = split(own_split)
    assert list(folds(checked).values()) == [None] * 12 + [n % 3 for n in range(12, 48)]
    dataset = checked.dataset
    assert np.flatnonzero(np.isin(dataset.test.units, dataset.train.units)).tolist() == [10, 11]


def test_3_the_labels_and_order_of_test_rows_change_no_training_row(own_split):
    rows = [replace(row, fold="") for row in own_split]
    changed = [replace(row, label="cat") for row in rows[11::-1]] + rows[12:]
    first, second = (split(these).dataset.train for these in (rows, changed))
    assert (first.units.tolist(), first.folds.tolist()) == (
        second.units.tolist(),
        second.folds.tolist(),
    )


def test_1_the_labels_in_the_users_folds_change_no_unit():
    """Under the second labels, one clip is a whole class."""
    rows = [
        listed(f"clip{n // 10}_{n}.png", scene(n), animal(n), fold=str(n % 3)) for n in range(60)
    ]
    changed = [replace(row, label=animal(n < 10)) for n, row in enumerate(rows)]
    assert len(tied(split(rows, test_size=0))) == 6
    assert tied(split(rows, test_size=0)) == tied(split(changed, test_size=0))
