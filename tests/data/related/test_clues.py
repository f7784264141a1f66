"""Which columns, folders and file names are taken as groups."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from scenes import animal

from stackfold.data.dataset import Row
from stackfold.data.related.clues import Bounds, Clue, Group, follow, rows_by_key
from stackfold.data.related.columns import column_clues
from stackfold.data.related.paths import path_clues


def tag(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:32]


def columns_used(**cells):
    rows = [
        Row(str(i), Path(), fields={header: str(cell(i)) for header, cell in cells.items()})
        for i in range(120)
    ]
    return column_clues(rows)


@pytest.mark.parametrize(
    "header",
    [
        *["patient_id", "Patient ID", "PatientID", "id_patient", "site_patient_id", "subject"],
        *["lesion_id", "sender_id", "position", "part_no", "StudyInstanceUID", "video", "cow_id"],
        *["patient_ref", "medical_record_number", "nhs_number", "hospital_number", "ChartNo"],
        *["source_image", "orig_file_name", "encounter", "case_reference", "ID_paciente"],
    ],
)
def test_an_identifying_column_is_used(header):
    (clue,) = columns_used(**{header: lambda i: i // 4})
    assert [group.rows for group in clue.groups] == np.arange(120).reshape(-1, 4).tolist()


@pytest.mark.parametrize(
    ("header", "n_values"),
    [
        *[("sex", 2), ("group", 3), ("batch", 4), ("site_id", 12), ("annotator_id", 12)],
        *[("age", 30), ("patient_age", 30), ("age_group", 10), ("body_part", 12), ("severity", 5)],
        *[("category_id", 12), ("label2", 12), ("width", 30), ("view_position", 6), ("dose", 20)],
        *[("hospital_id", 12), ("frame_number", 20), ("source", 12), ("source_image_width", 12)],
    ],
)
def test_a_property_is_no_group(header, n_values):
    assert columns_used(**{header: lambda i: i % n_values}) == []


@pytest.mark.parametrize("header", ["patient_id", "clip", "video_id"])
def test_four_subjects_are_enough(header):
    assert len(columns_used(**{header: lambda i: i // 30})) == 1


def test_codes_identify_under_any_header():
    assert len(columns_used(Kennung=lambda i: f"K-{i // 4}")) == 1


def test_blanks_tie_nothing_and_spellings_of_one_value_do():
    cells = ["", "unknown", "N/A", "-1", "7", "7.0", " p8", "P8"]
    (clue,) = columns_used(patient=lambda i: cells[i % 8])
    assert [len(group.rows) for group in clue.groups] == [30, 30]


def test_a_column_that_crosses_the_patients_does_not_chain_them():
    units, bounds = np.arange(120), Bounds([""] * 120)
    for clue in columns_used(batch=lambda i: i % 7, patient=lambda i: i // 4):
        units = follow(units, clue, bounds)
    assert units.tolist() == (np.arange(120) // 4).tolist()


def test_a_coarser_clue_takes_in_the_units_within_it():
    clips = Clue("folders", [Group("", list(range(start, start + 20))) for start in (0, 20)])
    assert np.bincount(follow(np.arange(120) // 4, clips, Bounds([""] * 120))).max() == 20


def groups_in(path_of):
    """120 images, of which each 4 in a row have one subject and one class."""
    labels = [animal(i // 4) for i in range(120)]
    paths = (Path("/data", path_of(c, i // 4, i % 4, i)) for i, c in enumerate(labels))
    rows = [Row(str(path), path, label) for path, label in zip(paths, labels, strict=True)]
    units, bounds = np.arange(120), Bounds(labels)
    for clue in path_clues(rows, {"cat", "dog"}, bounds):
        units = follow(units, clue, bounds)
    return sorted(members for members in rows_by_key(units).values() if len(members) > 1)


@pytest.mark.parametrize(
    "path_of",
    [
        lambda c, n, k, i: f"{c}/clip{n}/{k}.png",
        lambda c, n, k, i: f"p{n}/{c}/{k}.png",
        lambda c, n, k, i: f"train/{c}/images/{tag(n)}/day{k % 2}/{i}.png",
        lambda c, n, k, i: f"{c}/IMG_{n:04}_jpg.rf.{tag(i)}.jpg",
        lambda c, n, k, i: f"{c}/p{n}_{('left', 'right', 'top', 'back')[k]}.jpg",
        lambda c, n, k, i: f"{c}/p{n}{'LRTB'[k]}.jpg",
        lambda c, n, k, i: f"{c}/clip{n // 2}_frame{k:04}.jpg",
        lambda c, n, k, i: f"{c}/clip{n}frame{k:04}.jpg",
        lambda c, n, k, i: f"{c}/img{n}{f'_aug{k}' if k else ''}.jpg",
        lambda c, n, k, i: f"{c}.{n} ({k}).jpg",
        lambda c, n, k, i: f"{c}/{chr(97 + n % 26)}{chr(97 + n // 26)}son_{k}.jpg",
        lambda c, n, k, i: f"{c}/slice_{i % 8}_patient_{n}.png",
        lambda c, n, k, i: f"{c}/slice{i % 8}/scanOfPatientA{n}.png",
        lambda c, n, k, i: f"{c}/frame{i % 8}_video{n}.png",
        lambda c, n, k, i: f"{c}/{i % 8:04}_clip{n}.png",
        lambda c, n, k, i: f"{c}/{i:05}_patient{n}.png",
        lambda c, n, k, i: f"{c}/{tag(i)}-Lesion-{n:0{k + 1}}.png",
        lambda c, n, k, i: f"{c}/p{n}_lesion{k}.png",
        lambda c, n, k, i: f"{c}/video{n}_person{k}.png",
        lambda c, n, k, i: f"{c}/patient{n}/series{k}/1.png",
    ],
)
def test_folders_and_stems_that_name_a_subject(path_of):
    assert groups_in(path_of) == np.arange(120).reshape(-1, 4).tolist()


@pytest.mark.parametrize(
    "path_of",
    [
        lambda c, n, k, i: f"{c}/images/{i}.png",
        lambda c, n, k, i: f"{c}/{('day', 'night')[k % 2]}/{i}.png",
        lambda c, n, k, i: f"part_{i // 60}/{i}.png",
        lambda c, n, k, i: f"{c}/IMG_{i:04}.jpg",
        lambda c, n, k, i: f"{c}.{i}.jpg",
        lambda c, n, k, i: f"{c}/{c.title()}_{n // 2 * 4 + k:03}.jpg",
        lambda c, n, k, i: f"{c}/{n // 2 * 4 + k}.jpg",
        lambda c, n, k, i: f"{c}/n0{len(c) + n % 2}_{i}.jpg",
        lambda c, n, k, i: f"{c}/{('left', 'right')[k % 2]}_{i}.jpg",
        lambda c, n, k, i: f"{c}/{f'ISIC_{i}' if k == 0 else tag(i)}.jpg",
        lambda c, n, k, i: f"cell{i:04}.png",
        lambda c, n, k, i: f"batch_{i % 5}/{i}.png",
        lambda c, n, k, i: f"{c}/{i}_staircase{k}.png",
    ],
)
def test_folders_and_stems_that_do_not(path_of):
    assert groups_in(path_of) == []


@pytest.mark.parametrize(
    "name", ["patient{}/0", "images/p{}/0", "10{}/0", "{}x7k2q40/0", "p{}_0", "S_{}_left", "10{}_0"]
)
def test_a_subject_is_one_group_across_the_classes(name):
    found = groups_in(lambda c, n, k, i: f"{c}/{name.format(i // 15)}.png")
    assert found == np.arange(120).reshape(8, 15).tolist()


def test_clips_that_are_numbered_within_each_class_are_told_apart():
    found = groups_in(lambda c, n, k, i: f"{c}/clip{n // 6}/{i}.png")
    assert [len(rows) for rows in found] == [12] * 10
