"""Training images, and groups that were trained on, are never scored as new."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scenes import animal, distinct_rows, listed, scene, split, version

from stackfold.data.held_out import select_held_out
from stackfold.data.images.decode import Decoding
from stackfold.data.related.index import TrainingIndex
from stackfold.errors import StackfoldError
from stackfold.settings.splits import SplitSettings


def index_of(rows, guess=True):
    np.savez("index.npz", **split(rows, guess=guess, test_size=0).index.arrays())
    return TrainingIndex.restore(np.load("index.npz"))


def held_out(rows, index, guess=True):
    return select_held_out(rows, index, SplitSettings(), Decoding(), guess)


def patients(numbers, header="patient", given=False):
    return [
        replace(row, fields={header: str(n % 100 // 4)}, group=str(n % 100 // 4) if given else "")
        for n, row in zip(numbers, distinct_rows(numbers), strict=True)
    ]


def test_training_images_are_left_out_in_any_form(caplog):
    trained, new = distinct_rows(range(20)), distinct_rows(range(20, 25))
    index = index_of(trained)
    again = [
        trained[0],
        listed("a.bmp", scene(1), "dog"),
        listed("b.jpg", scene(2), "cat"),
        listed("c.jpg", scene(3).resize((120, 120)), "dog"),
    ]
    assert held_out(again + new, index).rows == new
    assert "Left out 4 images that the model was trained on" in caplog.text
    with pytest.raises(StackfoldError, match="trained on all of these"):
        held_out(again, index)


def test_new_shots_of_a_fixed_camera_are_not_taken_for_training_images():
    view, rng = np.asarray(scene(0)), np.random.default_rng(0)
    shots = (Image.fromarray(view + rng.integers(0, 9, view.shape, np.uint8)) for _ in range(40))
    rows = [listed(f"{n}.png", shot, animal(n)) for n, shot in enumerate(shots)]
    assert len(held_out(rows[20:], index_of(rows[:20])).rows) == 20


@pytest.mark.parametrize(("header", "given"), [("patient", False), ("who", True)])
def test_trained_groups_are_left_out_without_being_named_again(header, given):
    index = index_of(patients(range(24), header, given), guess=not given)
    result = held_out(patients(range(116, 132), header), index)
    assert [row.id for row in result.rows] == [f"{n}.png" for n in range(124, 132)]


def test_group_numbers_that_merely_recur_have_a_way_out():
    index = index_of(patients(range(24), given=True), guess=False)
    with pytest.raises(StackfoldError, match="--group none"):
        held_out(patients(range(100, 112), given=True), index, guess=False)
    assert len(held_out(patients(range(100, 112)), index, guess=False).rows) == 12


def test_an_index_from_saved_samples_knows_files_and_groups():
    trained = patients(range(24), given=True)
    index = TrainingIndex.of(split(trained, guess=False, test_size=0).dataset)
    result = held_out([trained[0], *patients(range(120, 132))], index)
    assert result.units.tolist() == [0] * 4 + [1] * 4


def test_the_pattern_of_training_is_applied_where_it_matches():
    trained = [listed(f"{100 + n // 4}_{n}.png", scene(n), animal(n)) for n in range(24)]
    trained = [replace(row, group=row.id[:3]) for row in trained]
    dataset = split(trained, guess=False, test_size=0).dataset
    index = TrainingIndex.of(dataset, group_pattern="^([^_]+)_")
    names = ["101_90", "200_0", "200_1", "101", "IMG_1", "IMG_2", "IMG_3"]
    rows = [listed(f"{name}.png", scene(50 + n), animal(n)) for n, name in enumerate(names)]
    result = held_out(rows, index)
    assert [row.id for row in result.rows] == [row.id for row in rows[1:]]
    assert result.units.tolist() == [0, 0, 1, 2, 3, 4]
    assert len(held_out(rows, index, guess=False).rows) == 7


def test_a_guessed_relative_is_marked_and_kept():
    names = [f"p{n}_left.png" if n < 10 else f"IMG_{n}.png" for n in range(30)]
    index = index_of([listed(f"a/{name}", scene(n), animal(n)) for n, name in enumerate(names)])
    rows = [
        listed("b/p3_right.png", scene(100), "cat"),
        listed("b/turned.png", version(scene(20), 0), "cat"),
        listed("b/IMG_12.png", scene(101), "cat"),
        listed("b/p77_left.png", scene(102), "cat"),
    ]
    assert held_out(rows, index).has_relative.tolist() == [True, True, False, False]


def test_the_datas_own_test_set_is_the_one_scored():
    rows = distinct_rows(range(20, 30))
    rows = [replace(row, split="test" if n < 3 else "train") for n, row in enumerate(rows)]
    assert held_out(rows, TrainingIndex.of_digests([])).rows == rows[:3]


def test_the_index_is_small_and_holds_only_numbers():
    arrays = index_of(patients(range(24))).arrays().values()
    assert {array.dtype.kind for array in arrays} <= set("iu")
    assert sum(array.nbytes for array in arrays) / 24 < 700
