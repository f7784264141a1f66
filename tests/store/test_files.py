from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackfold.errors import StackfoldError
from stackfold.store.files import atomic, read_array, read_csv, write_csv, write_json
from stackfold.store.tensors import TensorFile
from stackfold.store.transaction import Transactions


@given(st.text("='+-@ \t\r\n,\"a7.é猫", max_size=5))
def test_any_text_survives_a_csv_and_never_starts_a_formula(text):
    path = Path("table.csv")
    write_csv(path, [("a", "b"), (text, "x")])
    assert read_csv(path) == [{"a": text, "b": "x"}]
    assert not path.read_bytes().split(b"\r\n", 1)[1].lstrip(b'"').startswith((b"=", b"@", b"-a"))


def test_a_failed_write_leaves_the_old_file_and_no_litter():
    Path("file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(Path("file")) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "old")]


def test_a_pickled_array_is_not_loaded():
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(StackfoldError, match="damaged"):
        read_array(Path("pickled.npy"))


@given(st.data())
def test_any_changed_byte_of_a_tensor_file_is_noticed(data):
    file = TensorFile(Path("arrays.safetensors"), origin="one model")
    arrays = {
        "kernel": np.arange(6.0).reshape(2, 3).T,
        "empty": np.zeros((0, 2)),
        "one": np.int8(1),
    }
    file.write(arrays)
    np.testing.assert_equal(file.read(), arrays)
    assert not TensorFile(file.path, origin="another model").is_whole()

    content = bytearray(file.path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 0x41
    file.path.write_bytes(content)
    assert not file.is_whole()
    with pytest.raises(StackfoldError, match="damaged"):
        file.read()


def test_a_journal_cannot_reach_outside_its_folder():
    Path("mine.txt").write_text("mine")
    journal = {"draft": "draft", "replace": [], "delete": ["../mine.txt"]}
    write_json(Path("run/.stackfold/journal.json"), journal)
    with pytest.raises(StackfoldError, match="damaged"):
        Transactions(Path("run"), ["model"]).finish()
    assert Path("mine.txt").exists()
