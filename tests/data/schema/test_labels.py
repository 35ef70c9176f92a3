"""Which column holds the labels, and which labels are refused."""

import pytest
from layouts import PETS, labelled, open_checked, put, read, rows, write, write_columns
from layouts import here as here


@pytest.mark.parametrize("heading", ["category_id", "LabelID", "class_name"])
def test_a_labels_id_is_the_label(heading):
    write_columns(f"{heading},location", PETS, "nnnsss")
    assert read() == labelled("images/{i}.png")


@pytest.mark.parametrize("heading", ["lesion", "species_id"])
def test_a_column_is_not_the_label_because_the_likelier_was_ruled_out(heading):
    write_columns(f"{heading},sex", PETS, "mmmfff")
    with pytest.raises(ValueError, match="could be the label"):
        read()


@pytest.mark.parametrize("marker", ["NA", "nan", "-1"])
def test_a_marker_is_no_class(marker):
    write_columns("label", [0, 1, 0, 1, 0, marker])
    with pytest.raises(ValueError, match="line 7 has no label"):
        read()


@pytest.mark.parametrize(
    "labels", [["NA", "EU"], ["None", "some"], ["-1", "1"], ["3+3", "3+4", "4+3", "4+4", "negative", "3+3"]]
)
def test_classes_that_look_like_markers_or_sums(labels):
    write_columns("label", (labels * 3)[:6])
    assert {label for label, _ in read(na_classes=["NA"]).values()} == set(labels)


@pytest.mark.parametrize("classes", ["car,person", "bus,train", "invalid,valid"])
def test_one_hot_classes_keep_their_role(classes):
    write_columns(classes, [1, 0] * 3, [0, 1] * 3)
    assert list(read().values()) == [(name, "train") for name in classes.split(",") * 3]


@pytest.mark.parametrize(
    "lines",
    [
        ["path,label", "0.png,a", "1.png,b", "2.png,a b"],
        ["path,label", "0.png,a", "1.png,b", "2.png,a|c"],
        ["path,label", "0.png,a", "1.png,b", "2.png,\"['a', 'b']\""],
        ["path,a,b", "0.png,1,0", "1.png,0,1", "2.png,1,1"],
        ["path,label", "0.png,a", "0.png,b", "1.png,a", "2.png,b"],
    ],
)
def test_multi_label_data_is_refused(lines):
    put(*rows("{i}.png"))
    write("x.csv", *lines)
    for source in "d", "d/x.csv":
        with pytest.raises(ValueError, match=r"multi-label.*mw\.Objective"):
            read(source)


def test_a_name_of_several_words_is_one_class():
    put(*rows("{i}.png"))
    write("x.csv", "path,label", "0.png,golden retriever", "1.png,retriever", '2.png,"tench, Tinca tinca"')
    assert open_checked("d").classes == ["golden retriever", "retriever", "tench, Tinca tinca"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.png,\n", "line 2 has no label"),
        (b"path,label\na.png,cat\nb.png,Cat\n", "line 3: labels 'Cat' and 'cat' differ only in case"),
        (b"path,label\na.png,1\nb.png,1.0\n", "the same class"),
        (b"path,label\na.png,cat,black\n", "more cells"),
        (b"path,label,split\na.png,cat,extra\n", "got 'extra'"),
        (b"path,label,partition\na.png,cat,train\nb.png,cat,extra\nc.png,cat,test\n", "line 3: .* got 'extra'"),
        (b"path,class,category\na.png,cat,pet\n", "could be the label"),
        (b"path,label\na.png,caf\xe9\n", "CSV UTF-8"),
        (b"path,label\na.png,cat\nb.png,cat.\n", "the same class"),
        (b"path,label,is_valid\n" + b"a.png,cat,0\n" * 5 + b"b.png,cat,\n", "line 7: 'is_valid' must be 0 or 1"),
        (b"x,y\n1,2\n", "needs a header"),
    ],
)
def test_ambiguous_csv_is_refused(tmp_path, content, message):
    (tmp_path / "x.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        open_checked(tmp_path / "x.csv")
