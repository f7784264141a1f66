"""Promise 13: groups are found from the data, whatever a field is called."""

import hashlib
from pathlib import Path, PurePath

import numpy as np
import pytest
from scenes import animal

from stackfold.data.dataset import Row
from stackfold.data.fields import path_fields
from stackfold.data.related.candidates import candidates
from stackfold.data.related.evidence import Evidence
from stackfold.data.related.sets import Field, Labels, join_without_lumps, rows_by_key

N = 120
SUBJECTS = np.arange(N).reshape(-1, 4).tolist()
#: Each four images in a row have one subject.
BY_SUBJECT, MIXED = [animal(i // 4) for i in range(N)], [animal(i) for i in range(N)]


def tag(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:32]


def looks(*alike):
    """Noise, on which each list of numbers lays a look that equal numbers share."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(N, 12)) + sum(3 * rng.normal(size=(N, 12))[list(n)] for n in alike)


def groups(fields_of, labels=BY_SUBJECT, alike=(), versions=()):
    rows = [Row(str(i), Path(), fields=fields_of(i)) for i in range(N)]
    labels, found = Labels(labels, set(labels)), np.arange(N)
    pixels = Field("pixels", dict(enumerate(versions)))
    evidence = Evidence(labels, np.random.default_rng(0).permutation(N), looks(*alike))
    for field in evidence.choose(candidates(rows, labels.classes).values(), pixels):
        found = join_without_lumps(found, labels.usable(field))
    return sorted(members for members in rows_by_key(found).values() if len(members) > 1)


def in_columns(cells, **more):
    return groups(lambda i: {header: str(cell(i)) for header, cell in cells.items()}, **more)


def in_paths(pattern, labels=BY_SUBJECT, **more):
    def fields_of(i):
        n, k = divmod(i, 4)
        numbers = {"i": i, "n": n, "k": k, "m": n // 2, "j": n // 2 * 4 + k, "few": i // 15}
        path = PurePath(pattern.format(c=labels[i], h=tag(i), hn=tag(n), s="LRTB"[k], **numbers))
        return path_fields(path.parts[:-1], path.name)

    return groups(fields_of, labels, **more)


@pytest.mark.parametrize("header", ["eid", "Patienten-Nr", "age", "?"])
def test_13_a_shared_label_or_look_makes_a_column_a_group(header):
    cells = {"shot": lambda i: i % 4, header: lambda i: i // 4, "size": lambda i: tag(i)[0]}
    assert in_columns(cells) == SUBJECTS
    assert in_columns(cells, labels=MIXED, alike=[np.arange(N) // 4]) == SUBJECTS
    assert in_columns(cells, labels=MIXED) == []


@pytest.mark.parametrize(
    "pattern",
    [
        *["{c}/x{n}/{k}", "x{n}/{c}/{k}", "train/{c}/images/{hn}/{i}", "{c}/IMG_{n:04}_jpg.rf.{h}"],
        *["{c}/aug{k}_IMG_{n}", "{c}/x{n}{s}", "{c}/x{n}frame{k:04}", "{c}.{n} ({k})"],
        *["{c}/{h}-{k}-{hn}", "{c}/clip{m}_frame{k}/{k}", "{c}/video{n}_person{k}"],
    ],
)
def test_13_any_part_of_a_path_can_be_a_group(pattern):
    expected = SUBJECTS if "{m}" not in pattern else np.arange(N).reshape(-1, 8).tolist()
    assert in_paths(pattern) == expected


@pytest.mark.parametrize(
    "pattern",
    ["{c}/{s}/{i}", "{c}/IMG_{i:04}", "{c}/{c}_{j}", "{c}/{j}", "{c}/{h}", "{c}/exp{k}_num_{i}"],
)
def test_counters_kinds_and_classes_are_no_groups(pattern):
    assert in_paths(pattern) == []


@pytest.mark.parametrize(
    "pattern", ["p{n}/{c}/{k}", "{c}/slice_{k}_patient_{n}", "{c}/{h}-Lesion-{n:03}", "{c}/p{n}{s}"]
)
def test_13_a_word_adds_a_group_that_the_data_does_not_show(pattern):
    assert in_paths(pattern, MIXED) == SUBJECTS
    assert in_columns({"Patient ID (anonymised)": lambda i: i // 4}, labels=MIXED) == SUBJECTS
    assert in_columns({"patient_age": lambda i: i // 4}, labels=MIXED) == []


def test_a_few_clips_that_are_numbered_class_by_class_are_told_apart():
    labels = [animal(i // 60) for i in range(N)]
    clips = np.arange(N).reshape(-1, 20).tolist()
    for word, alike in (("clip", []), ("x", [np.arange(N) // 20])):
        found = groups(
            lambda i, w=word: path_fields([labels[i], f"{w}{i // 20 % 3}"], str(i)), labels, alike
        )
        assert found == clips


def test_13_an_exposure_neither_is_a_group_nor_displaces_one():
    for n_values in (7, 12):
        exposure = np.arange(N) % n_values
        cells = {"exposure": exposure.__getitem__}
        assert in_columns(cells, alike=[exposure], versions=SUBJECTS) == SUBJECTS
        assert in_columns(cells | {"part": lambda i: i // 4}, alike=[exposure]) == SUBJECTS
    assert in_columns({"exposure": lambda i: i % 7}, alike=[np.arange(N) % 7]) == []


def test_an_exposure_is_no_group_within_each_class_either():
    alike = [np.arange(N) % 4, np.arange(N) // 4 % 2]
    assert in_paths("{c}/exp{k}_num_{i}", alike=alike) == []


def test_a_subjects_property_does_not_merge_subjects_but_a_coarser_subject_does():
    ages = np.random.default_rng(1).integers(0, 14, N)
    assert in_columns({"a": lambda i: ages[i // 4], "b": lambda i: i // 4}) == SUBJECTS
    assert in_columns({"eye": lambda i: i // 2, "b": lambda i: i // 4}) == SUBJECTS


@pytest.mark.parametrize("pattern", ["{c}/K{n}_lesion{k}", "{c}/cow{n}_video{k}"])
def test_13_a_counter_with_a_subjects_word_does_not_part_the_subjects(pattern):
    assert in_paths(pattern) == SUBJECTS
    assert in_columns({"eid": lambda i: i // 4, "study": lambda i: i % 4}) == SUBJECTS


def test_13_the_slices_numbers_do_not_part_their_scans():
    scans, slices = np.divmod(np.arange(N), 12)
    slices += 8 * (scans % 2)  # Scans of one class reach further, so these share a label too.
    cells = {"a": slices.__getitem__, "b": scans.__getitem__}
    found = in_columns(cells, labels=list(map(animal, scans)), alike=[slices, scans])
    assert found == np.arange(N).reshape(-1, 12).tolist()


def test_13_the_pixels_choose_between_the_clips_and_their_frames_numbers():
    clips, frames = np.divmod(np.arange(N), 12)
    changing = [animal(int(is_late)) for is_late in frames >= 4 + clips % 2 * 4]
    cells = {"a": frames.__getitem__, "b": clips.__getitem__}
    found = in_columns(cells, labels=changing, alike=[clips], versions=SUBJECTS)
    assert found == np.arange(N).reshape(-1, 12).tolist()

    few, frames = np.divmod(np.arange(N), 15)
    cells = {"a": frames.__getitem__, "b": few.__getitem__}
    near = np.arange(N).reshape(-1, 3).tolist()
    found = in_columns(cells, labels=list(map(animal, few)), alike=[few, frames], versions=near)
    assert found == np.arange(N).reshape(-1, 15).tolist()


def test_a_frames_number_does_not_part_a_few_named_clips():
    clips = [(animal(c), c // 2, frame) for c in range(6) for frame in range((28, 12)[c % 2])]
    labels = [label for label, *_ in clips]
    found = groups(
        lambda i: path_fields([labels[i], f"clip{clips[i][1]}"], str(clips[i][2])), labels
    )
    assert list(map(len, found)) == [28, 12] * 3


def test_look_alikes_that_cross_the_subjects_do_not_part_them():
    crossing = [[i, i + 1] for i in range(1, N - 1, 2)]
    assert in_columns({"eid": lambda i: i // 4}, versions=crossing) == SUBJECTS


def test_a_few_stray_look_alikes_do_not_displace_a_look():
    position = np.arange(N) // 8
    versions = [[i, i + 1] for i in (*range(0, N, 4), 7, 15)]
    found = in_columns(
        {"x": position.__getitem__}, labels=MIXED, alike=[position], versions=versions
    )
    assert found == np.arange(N).reshape(-1, 8).tolist()


def test_another_name_for_the_classes_is_no_group():
    assert (
        in_columns({"code": lambda i: i // 10}, labels=[str(i // 10 * 7) for i in range(N)]) == []
    )


def test_blanks_join_nothing_and_spellings_of_one_value_do():
    cells = ["", "unknown", "N/A", "-1", "7", "7.0", " p8", "P8"]
    assert list(map(len, in_columns({"patient": lambda i: cells[i % 8]}))) == [30, 30]
