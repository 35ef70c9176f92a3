"""Which column holds the labels, and which labels are refused."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import noise
from layouts import (
    PETS,
    advice,
    labelled,
    open_checked,
    png,
    put,
    read,
    refusal,
    rows,
    tags_of,
    touch,
    write,
    write_columns,
)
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
def test_several_labels_make_the_data_multi_label(lines):
    put(*rows("{i}.png"))
    write("x.csv", *lines)
    for source in "d", "d/x.csv":
        assert sorted(map(len, tags_of(open_checked(source)))) == [1, 1, 2]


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


TAGS = [["clear", "primary", "water"], ["clear", "primary"], ["haze", "primary"], ["cloudy"], ["clear", "road"]]


def write_labels(header, labels, repeats=3):
    cells = list(labels) * repeats
    touch(*(f"train-jpg/train_{i}.jpg" for i in range(len(cells))))
    write("x.csv", f"image_name,{header}", *(f'train_{i},"{cell}"' for i, cell in enumerate(cells)))


@pytest.mark.parametrize("header", ["tags", "labels", "category"])
@pytest.mark.parametrize("join", [" ".join, ",".join, ", ".join, ";".join, "; ".join, "|".join, str])
@pytest.mark.parametrize("repeats", [1, 3])
def test_tags_are_read_however_they_are_joined(header, join, repeats):
    write_labels(header, map(join, TAGS), repeats)
    assert tags_of(open_checked()) == [set(row) for row in TAGS * repeats]


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("tags", ["clear primary water", "haze primary", "cloudy"]),
        ("tags", ["red round", "red square", "blue round", "blue square"]),
        ("Target", ["16 0", "7 1 2 0", "5"]),
        ("genre", ["Drama, War", "Comedy, Drama", "Drama", "Horror"]),
        ("label", ["cat dog", "dog cat", "cat bird", "bird fish"]),
    ],
)
def test_other_tags_are_read(header, labels):
    write_labels(header, labels)
    data = open_checked()
    assert tags_of(data) == [set(label.replace(",", "").split()) for label in labels * 3]
    assert "--exact-labels" in data.notes[0]
    assert open_checked(exact_labels=True).classes == sorted(labels)


@pytest.mark.parametrize("join", [" ".join, list])
def test_tags_in_other_sources(join):
    tags = [join(row) for row in TAGS * 3]
    pq.write_table(pa.table({"image": [{"bytes": png()}] * len(tags), "tags": tags}), "x.parquet")
    assert list(advice("x.parquet").values()) == [["clear", "cloudy", "haze", "primary", "road", "water"]]
    expected = [set(row) for row in TAGS * 3]
    assert tags_of(open_checked("x.parquet", label_column="tags")) == expected
    dataset = [{"image": noise(3, 4, 4), "tags": row} for row in tags]
    assert tags_of(open_checked(dataset, label_column="tags")) == expected
    touch(*(f"{'ab'[i % 2]}/{i}.png" for i in range(len(tags))))
    pq.write_table(pa.table({"file_name": [f"{i}.png" for i in range(len(tags))], "tags": tags}), "d/metadata.parquet")
    assert tags_of(open_checked(label_column="tags")) == expected


@pytest.mark.parametrize("header", ["label", "labels", "tags"])
def test_breeds_are_classes_under_any_header(header):
    breeds = ["german shepherd", "golden retriever", "labrador retriever", "poodle"]
    write_labels(header, breeds)
    assert open_checked().classes == breeds


@pytest.mark.parametrize(
    "labels",
    [
        [f"{crop} {state}" for crop in ("tomato", "potato", "corn") for state in ("early blight", "late blight", "ok")],
        [f"{rank} of {suit}" for rank in ("ace", "two", "ten", "king") for suit in ("clubs", "hearts")] + ["joker"],
        ["iPhone 12", "iPhone 12 Pro", "iPhone 13", "iPhone 13 Pro", "iPhone 13 Pro Max", "iPhone 12 Pro Max"],
        ["poodle", "toy poodle", "miniature poodle", "schnauzer", "miniature schnauzer", "giant schnauzer"],
        ["bull terrier", "staffordshire bull terrier", "pug"],
        ["Paris, France", "Lyon, France", "Rome, Italy"],
        ["Speed limit (20km/h)", "Speed limit (30km/h)", "End of speed limit", "1,5", "2,4-D damage"],
        ["dog", "hot dog", "no dog"],
    ],
)
def test_names_of_several_words_are_classes(labels):
    write_labels("label", labels)
    assert open_checked().classes == sorted(labels)


@pytest.mark.parametrize("labels", [list("ABCabc"), ["Polish", "polish"], ["1", "1.0", "2"], ["É", "é"]])
def test_labels_that_differ_only_in_case_are_classes_with_a_setting(labels):
    write_labels("label", labels)
    assert advice() == {"d --exact-labels": labels}
    pairs = [(noise(3, 4, 4), label) for label in labels * 2]
    assert "pass exact_labels=True" in refusal(pairs)
    assert open_checked(pairs, exact_labels=True).classes == labels
