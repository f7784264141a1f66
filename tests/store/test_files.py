from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackfold.errors import StackfoldError
from stackfold.store.files import atomic, read_array, read_csv, write_csv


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
