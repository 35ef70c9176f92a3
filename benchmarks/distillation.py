"""The table of docs/distillation.md: a small network alone, taught, and in int8, against its teacher.

    python -m benchmarks.distillation OUT FOLDER...

Each folder has a subfolder for each class. A fifth of each class is test, 30 images keep their labels, and the rest
become unlabelled. The runs resume, and the rows go to OUT/<folder's name>/scores.csv.
"""

import csv
import shutil
import sys
import time
from pathlib import Path

import numpy as np

import mixwell as mw
from mixwell.data.open import find_image_files
from mixwell.models.providers import DEFAULT_STUDENT_MODEL, DEFAULT_STUDENT_SIZE
from mixwell.runs import RunDir

LABELS_PER_CLASS = 30
CORRUPTED_SAMPLES = 20  # 1,500 corrupted images.
COLUMNS = ["data", "model", "unlabelled", "test", "clean", "corrupted", "megabytes", "milliseconds"]


def divide(source: Path, out: Path) -> None:
    rng = np.random.default_rng(0)
    for class_folder in sorted(filter(Path.is_dir, source.iterdir())):
        files = rng.permutation(find_image_files(class_folder))
        test, train, unlabelled = np.split(files, [len(files) // 5, len(files) // 5 + LABELS_PER_CLASS])
        for split, split_files in ("test", test), ("train", train):
            (out / "data" / split / class_folder.name).mkdir(parents=True, exist_ok=True)
            for file in split_files:
                shutil.copy2(file, out / "data" / split / class_folder.name)
        (out / "unlabelled").mkdir(exist_ok=True)
        for file in unlabelled:
            shutil.copy2(file, out / "unlabelled" / f"{rng.integers(16**12):012x}{file.suffix}")


def measure(source: Path, out: Path) -> list[dict]:
    if not out.exists():
        divide(source, out)
    data, student = out / "data", out / "student"
    is_resumed, start = student.exists(), time.perf_counter()
    results = mw.train(data, unlabeled=out / "unlabelled", out=student)
    if not is_resumed:
        print(f"The teacher and the student took {(time.perf_counter() - start) / 60:.1f} minutes.", flush=True)

    # The network alone: for 5 epochs, and for 60 with a student's method and learning rate.
    network = {"model": DEFAULT_STUDENT_MODEL, "image_size": DEFAULT_STUDENT_SIZE}
    recipe = {name: results["settings"][name] for name in ("method", "lr", "crop", "min_crop_area")}
    mw.train(data, out=out / "alone", epochs=5, **network)
    mw.train(data, out=out / "alone-long", epochs=60, **network, **recipe)

    models = {"alone": out / "alone", "alone, longer": out / "alone-long", "teacher": student / "teacher"}
    models |= {"student": mw.export(student), "student, int8": mw.export(student, int8=True)}
    mw.export(student / "teacher")
    files = {file.name: file for file in RunDir(student).read_model_files()}
    costs = {"student": files["model.onnx"], "student, int8": files["model-int8.onnx"]}
    costs["teacher"] = RunDir(student / "teacher").read_model_files()[-1]

    rows = []
    for name, model in models.items():
        scores = mw.evaluate(model, data, samples=CORRUPTED_SAMPLES, progress=True)
        row = {"data": source.name, "model": name, "test": scores.protocol["images"]}
        row |= {"clean": f"{100 * scores.balanced_accuracy:.1f}"}
        row |= {"corrupted": f"{100 * scores.corrupted_balanced_accuracy:.1f}"}
        if name in costs:
            row |= {"megabytes": f"{costs[name].size_bytes / 1e6:.1f}"}
            row |= {"milliseconds": f"{1000 * costs[name].seconds_per_image:.1f}"}
        if name == "student":
            row |= {"unlabelled": results["teaching"]["unlabeled_images"]}
        rows.append(row)
    return rows


if __name__ == "__main__":
    for source in map(Path, sys.argv[2:]):
        folder = Path(sys.argv[1], source.name)
        rows = measure(source, folder)
        with (folder / "scores.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
