from pathlib import Path

import pytest

from stackfold.data.class_names import in_words, read_classes, say_something
from stackfold.errors import StackfoldError

EXPECTED = {"Anjou": "a pear: green, squat", "Äpple": "", "kiwi, gold": ""}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_of_classes_reads_alike_however_it_was_saved(encoding, newline):
    lines = ["Anjou : a pear: green, squat", "", " Äpple\t", "kiwi, gold:", ""]
    Path("classes.txt").write_bytes(newline.join(lines).encode(encoding))
    assert list(read_classes("classes.txt").items()) == list(EXPECTED.items())


def test_a_list_may_have_spaces_descriptions_and_any_length():
    assert read_classes("dog, cat: a kitten,") == {"dog": "", "cat": "a kitten"}
    assert len(read_classes(",".join(f"class {n}" for n in range(1000)))) == 1000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("clases.txt", "no file 'clases.txt'"),
        ("cat,", "at least two"),
        ("cat,dog,cat", "cat more than once"),
        ("cat,: a dog", "no name"),
    ],
)
def test_a_mistake_in_the_classes_is_named(given, cause):
    with pytest.raises(StackfoldError, match=cause):
        read_classes(given)


def test_a_name_reads_alike_however_its_words_are_joined():
    names = ["Red_Apple", "red-apple", "RedApple", "RED  APPLE"]
    assert set(in_words(dict.fromkeys(names, ""))) == {"red apple"}
    assert in_words({"1": "A crack.", "Anjou": "a pear"}) == ["a crack", "anjou, a pear"]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ("0,1", False),
        ("A,B,C", False),
        ("class_1,class_2,Class10", False),
        ("n01440764,n01443537", False),
        ("0: sound,1: cracked", True),
        ("猫,犬", True),
        ("cat 1,cat 2,dog", True),
    ],
)
def test_names_say_something_where_they_differ_in_a_word(given, says):
    assert say_something(read_classes(given)) == says
