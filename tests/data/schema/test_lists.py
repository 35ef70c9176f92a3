"""Tables without headers, tables that spaces separate, and tables that are damaged."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from layouts import PETS, advice, labelled, open_checked, read, refusal, rows, touch, write
from layouts import here as here


@pytest.mark.parametrize("source", ["d", "d/src/data", "d/src/data/labels.csv", "d/src/data/images"])
@pytest.mark.parametrize("gap", [" ", "     ", "\t", " \t "])
def test_grades_and_types_separated_by_runs_of_spaces(source, gap):
    grades = ["0.0", "0.3333333333333333", "1.0"]
    touch(*(f"src/data/images/cell{i}.png" for i in range(12)), "doc/overview.jpg")
    lines = [gap.join([f"images/cell{i}.png", grades[i % 3], ("mono", "poly")[i % 2], ""]) for i in range(12)]
    write("src/data/labels.csv", *lines)
    assert list(advice(source).values()) == [grades, ["mono", "poly"]]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("images/{i}.png", "images/{i}.png   {pet}  "),
        ("images/{i}.png", "{pet} images/{i}.png"),
        ("images/{i}.png", "{i}0 images/{i}.png {pet}"),
        ("my images/scan ({i}).png", "my images/scan ({i}).png {pet}"),
        ("my images/scan ({i}).png", '"my images/scan ({i}).png" {pet}'),
    ],
)
def test_lists_with_one_reading(name, line):
    touch(*rows(name))
    write("list.txt", "# Made by a script", *rows(line))
    assert read() == labelled(name)


@pytest.mark.parametrize("source", ["d", "d/dataset"])
@pytest.mark.parametrize("separator", [", ", " ", "\t"])
@pytest.mark.parametrize("legend", ["classes.csv", "products.csv"])
def test_lists_of_fine_and_coarse_labels_beside_a_table_of_icons(source, separator, legend):
    kinds = ["Fruit/Apple/Gala", "Fruit/Apple/Fuji", "Fruit/Kiwi", "Greens/Leek"]
    coarse = "0012"
    for split, count in ("train", 4), ("val", 1), ("test", 2):
        cells = [(f"{split}/{kinds[k]}/{i}.jpg", str(k), coarse[k]) for k in range(4) for i in range(count)]
        touch(*(f"dataset/{row[0]}" for row in cells))
        write(f"dataset/{split}.txt", *map(separator.join, cells))
    touch(*(f"dataset/icons/icon{k}.jpg" for k in range(4)), "sample_images/a.jpg")
    icons = [f"{kinds[k].split('/')[-1]},{k},{coarse[k]},/icons/icon{k}.jpg" for k in range(4)]
    write(f"dataset/{legend}", "Class Name (str),Class ID (int),Coarse Class ID (int),Iconic Image Path (str)", *icons)
    assert list(advice(source).values()) == [list("0123"), list("012")]
    assert "28 images (16 train, 4 val, 8 test)" in refusal(source)


@pytest.mark.parametrize(
    "damage",
    [
        lambda: Path("d/metadata.parquet").write_bytes(b"PAR1 cut short"),
        lambda: Path("d/metadata.parquet").touch(),
        lambda: write("metadata.jsonl", "{"),
        lambda: write("metadata.csv", "file_name,label", *rows("elsewhere/x{i}.png,{pet}")),
        lambda: pq.write_table(pa.table({"file_name": rows("x{i}.png"), "label": PETS}), "d/metadata.parquet"),
        lambda: write("list.txt", *rows("{i}.png {pet}"), "0.png"),
        lambda: write("list.txt", *rows("{i}.png {pet}")[1:], "0.png tabby cat"),
        lambda: write("list.txt", *rows("{i}.png {pet}")[1:], "0.png Dog"),
        lambda: Path("d/list.txt").write_bytes("\n".join(rows("{i}.png {pet}é")).encode("latin-1")),
    ],
)
def test_a_damaged_table_is_never_passed_over_for_folder_names(damage):
    touch(*(f"{'ab'[i // 3]}/{i}.png" for i in range(6)))
    damage()
    assert any(name in refusal() for name in ("metadata", "list.txt"))
    assert advice()["d --table none"] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("LICENSE.txt", "{pet}/{i}.png by {pet}fan"),
        ("sources.txt", "{pet}/{i}.png CC-BY by someone - https://example.org/{i}"),
        ("captions.txt", "{pet}/{i}.png a photo of a {pet} number {i}"),
        ("boxes.txt", "{pet}/{i}.png 0 {i} 10 1{i}"),
        ("labels.txt", "{pet}"),
        ("log.txt", "{i} 1 {pet}"),
        ("cat/0.txt", "0 0.5 0.5 0.{i} 0.1"),
    ],
)
def test_notes_and_boxes_leave_the_folder_names_alone(name, line):
    touch(*rows("{pet}/{i}.png"))
    write(name, *rows(line))
    assert open_checked().schema.labels == "the folder names"


def test_aligned_columns_may_hold_single_spaces():
    touch(*rows("{i}.png"))
    write("list.txt", *(f"{i}.png   {('golden retriever', 'pug')[i % 2]}" for i in range(6)))
    assert open_checked().classes == ["golden retriever", "pug"]


def test_a_table_of_icons_is_not_the_data():
    touch(*rows("train/{pet}/{i}.png"), *rows("test/{pet}/{i}.png"), "icons/a.png", "icons/b.png")
    write("classes.csv", "class,icon", "Tabby,icons/a.png", "Hound,icons/b.png")
    assert open_checked().classes == ["cat", "dog"]
