"""The folder of one run."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from torch import Tensor

from mixwell.checks import Array
from mixwell.files import write_bytes
from mixwell.runs import storage
from mixwell.runs.data_records import SplitRecord
from mixwell.runs.folder import CHECKPOINT, SETTINGS, STUDENT_SUFFIX, WEIGHTS, Folder
from mixwell.runs.keys import folder_name
from mixwell.runs.records import Epoch, ModelFile
from mixwell.runs.scores import ROBUSTNESS_FIELDS, Predictions, Robustness, ShiftedOutcomes
from mixwell.text import format_csv

_SPLITS = "splits.json"
_PREDICTIONS = "predictions.csv"
_VALIDATION = "validation.safetensors"
_TEST = "test.safetensors"
_SEEN = "seen.safetensors"
_MODEL_FILES = "model-files.json"
_DIGEST_BYTES = 8
MAX_STORED_LOGITS = 1 << 24
"""The most logits of one split that a run keeps, and that it is calibrated on."""
_FOLD_FOLDER = re.compile(r"fold-\d+")


class Checkpoint(NamedTuple):
    """The state of the networks and the optimizer, and the epochs that led to it."""

    tensors: dict[str, Tensor]
    history: list[Epoch]


class SeenRecord(NamedTuple):
    """What a model was trained or tuned on. `SeenImages` describes the fields.

    A folder before format 5 holds only the digests and the coarse hashes.
    """

    digests: frozenset[str]
    groups: frozenset[tuple[str, str]]
    group_columns: frozenset[str]
    hashed: tuple[Array, Array] | None
    coarse_hashes: Array


class _SeenMetadata(msgspec.Struct):
    group_columns: list[str] = []


class _ModelFiles(msgspec.Struct):
    files: list[ModelFile]


@dataclass(frozen=True)
class RunDir(Folder):
    """The folder of one run. No other code knows the names or the contents of its files."""

    kind: ClassVar[str] = "run"

    @classmethod
    def default_for(cls, method: str, *, has_teacher: bool = False) -> Self:
        """Return the folder that a run of this method goes to if the user names none."""
        return cls(Path("runs", folder_name(method) + (STUDENT_SUFFIX if has_teacher else "")))

    @classmethod
    def holding_weights(cls, file: Path) -> Self | None:
        """Return the finished run whose weights are this file, or None if it is any other file."""
        run_dir = cls(file.parent)
        return run_dir if file.name == WEIGHTS and run_dir.is_finished else None

    @staticmethod
    def is_recognised_by(file_names: Collection[str]) -> bool:
        """Return whether a folder that holds files with these names is a run's."""
        return SETTINGS in file_names and _SPLITS in file_names

    def fold_dir(self, fold: int) -> "RunDir":
        """Return the folder of the run that leaves out one fold of this run's cross-validation."""
        return RunDir(self.path / f"fold-{fold}")

    # The data

    def read_splits(self) -> dict[str, SplitRecord]:
        """Read which images are in each split."""
        return storage.read_record(self.path / _SPLITS, dict[str, SplitRecord])

    def read_splits_as_used(self) -> dict[str, SplitRecord]:
        """Read the images that the run was trained on, validated on and tested on.

        Cross-validation both trains and validates on the train and val splits together. Without a test split, those
        images are also the ones whose scores are reported.
        """
        splits = self.read_splits()
        if not self.read_setup().settings.cross_validate:
            return splits
        pool = splits["train"] + splits["val"] if "val" in splits else splits["train"]
        return {"train": pool, "val": pool, "test": splits.get("test", pool)}

    def write_splits(self, splits: Mapping[str, SplitRecord]) -> None:
        """Write which images are in each split."""
        storage.write_record(self.path / _SPLITS, splits, indent=None)

    @property
    def has_seen_images(self) -> bool:
        """Whether the run records what it was trained on by more than the digests in its splits."""
        return (self.path / _SEEN).exists()

    def read_seen_images(self) -> SeenRecord:
        """Read what the model was trained or tuned on."""
        arrays = storage.read_arrays(self.path / _SEEN)
        metadata = storage.read_metadata(self.path / _SEEN, _SeenMetadata) if "hashes" in arrays else _SeenMetadata()
        return SeenRecord(
            digests=frozenset(row.tobytes().hex() for row in arrays["digests"]),
            groups=frozenset((kind.tobytes().hex(), id_.tobytes().hex()) for kind, id_ in arrays.get("groups", ())),
            group_columns=frozenset(metadata.group_columns),
            hashed=(arrays["hashes"], arrays["limits"]) if "hashes" in arrays else None,
            coarse_hashes=arrays["sketches"],
        )

    def write_seen_images(self, record: SeenRecord) -> None:
        """Write what `read_seen_images` reads."""
        arrays = {
            "digests": _hex_to_bytes(record.digests).reshape(-1, _DIGEST_BYTES),
            "groups": _hex_to_bytes([kind + id_ for kind, id_ in record.groups]).reshape(-1, 2, _DIGEST_BYTES),
            "sketches": record.coarse_hashes,
        }
        if record.hashed is not None:
            arrays["hashes"], arrays["limits"] = record.hashed
        storage.write_arrays(self.path / _SEEN, arrays, _SeenMetadata(sorted(record.group_columns)))

    # Training

    def read_checkpoint(self) -> Checkpoint | None:
        """Read the last checkpoint, or return None if there is none."""
        path = self.path / CHECKPOINT
        return Checkpoint(storage.read_tensors(path), self.read_checkpoint_history()) if path.exists() else None

    def read_checkpoint_history(self) -> list[Epoch]:
        """Read the epochs that the last checkpoint covers, without loading its tensors."""
        path = self.path / CHECKPOINT
        return storage.read_metadata(path, list[Epoch]) if path.exists() else []

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Replace the checkpoint."""
        storage.write_tensors(self.path / CHECKPOINT, checkpoint.tensors, checkpoint.history)

    def remove_checkpoint(self) -> None:
        """Remove the checkpoint of a finished run."""
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    @property
    def weights_path(self) -> Path:
        """The final weights."""
        return self.path / WEIGHTS

    def read_weights(self) -> dict[str, Tensor]:
        """Read the final state dict. A fold's run may store its head alone, and share the whole run's backbone."""
        whole_run = RunDir(self.path.resolve().parent)
        is_fold = _FOLD_FOLDER.fullmatch(self.path.resolve().name) and self.read_results().runs[0].fold is not None
        if is_fold and self.read_setup().settings.views and whole_run.weights_path.exists():
            return whole_run.read_weights() | self.read_own_weights()
        return self.read_own_weights()

    def read_own_weights(self) -> dict[str, Tensor]:
        """Read the tensors that this folder stores itself."""
        return storage.read_tensors(self.weights_path)

    def write_weights(self, state_dict: Mapping[str, Tensor]) -> None:
        """Write the final state dict."""
        storage.write_tensors(self.weights_path, state_dict)

    def check_weights(self) -> None:
        """Raise if the run has finished but its weights have been deleted."""
        if self.is_finished and not self.weights_path.exists():
            raise ValueError(
                f"{self} finished, but its {WEIGHTS} is gone. Restore it, or delete the folder to train again"
            )

    # Predictions on clean images

    @property
    def is_complete(self) -> bool:
        """Whether the run is finished and stores all that a report needs. One of an earlier format does not."""
        return self.is_finished and (self.path / _TEST).exists() and self.read_results().traits is not None

    def read_test_outcomes(self) -> Predictions:
        """Read the prediction for each test image."""
        return Predictions(**storage.read_arrays(self.path / _TEST))

    def write_test_outcomes(self, predictions: Predictions) -> None:
        """Write what `read_test_outcomes` reads."""
        storage.write_arrays(self.path / _TEST, _stored_arrays(predictions))

    @property
    def has_predictions_table(self) -> bool:
        """Whether the run has its table of test images."""
        return (self.path / _PREDICTIONS).exists()

    def write_predictions_table(
        self,
        predictions: Predictions,
        names: Sequence[str],
        labels: Sequence[str],
        predicted: Sequence[str],
        indices: Sequence[str],
    ) -> None:
        """Write a row for each test image. It is never read back, since the user may sort or edit it.

        `labels` and `predicted` are the true and the predicted labels as text, and `indices` the latter as numbers.
        """
        columns = {
            "image": names,
            "label": labels,
            "predicted": predicted,
            "confidence": predictions.confidence.round(6).tolist(),
            "correct": predictions.correct.astype(int).tolist(),
            "predicted_index": indices,
        }
        write_bytes(self.path / _PREDICTIONS, format_csv(list(columns), zip(*columns.values(), strict=True)).encode())

    @property
    def has_validation_outcomes(self) -> bool:
        """Whether the run stores its outcome on each validation image."""
        return (self.path / _VALIDATION).exists()

    def read_validation_outcomes(self) -> Predictions:
        """Read the outcome on each validation image. Their predicted labels are not stored."""
        return Predictions(predicted=np.empty(0), **storage.read_arrays(self.path / _VALIDATION))

    def write_validation_outcomes(self, predictions: Predictions) -> None:
        """Write what `read_validation_outcomes` reads. Their log-odds let an operating point be chosen later."""
        arrays = _stored_arrays(predictions)
        del arrays["predicted"]
        storage.write_arrays(self.path / _VALIDATION, arrays)

    # Scores on corrupted and shifted images

    def _scores_path(self, suite_key: str) -> Path:
        """Return the file for the scores of these very weights on the images that the key stands for."""
        with self.weights_path.open("rb") as weights:
            digest = hashlib.file_digest(weights, lambda: hashlib.sha256(suite_key.encode()))
        return self.path / f"scores-{digest.hexdigest()[:12]}.safetensors"

    def has_robustness(self, suite_key: str) -> bool:
        """Return whether the run has finished and has been scored on the images that the key stands for."""
        return self.is_finished and self._scores_path(suite_key).exists()

    def read_robustness(self, suite_key: str) -> dict[str, Robustness]:
        """Read the results on the corrupted and shifted images of each split."""
        path = self._scores_path(suite_key)
        arrays, splits = storage.read_arrays(path), {}
        for split, scores in storage.read_metadata(path, dict[str, dict[str, Any]]).items():
            splits[split] = Robustness(
                scores={name: scores[name] for name in ROBUSTNESS_FIELDS if name in scores},
                corruptions=scores["protocol"]["corruptions"],
                num_scored=arrays[f"{split}/tried"],
                num_correct=arrays[f"{split}/right"],
                shifted={
                    name: ShiftedOutcomes(
                        arrays[_shifted_key("shifted_labels", split, index)],
                        arrays[_shifted_key("shifted", split, index)],
                        arrays.get(_shifted_key("shifted_clusters", split, index)),
                    )
                    for index, name in enumerate(scores.get("shifted") or ())
                },
                credit=arrays.get(f"{split}/credit"),
            )
        return splits

    def write_robustness(self, suite_key: str, splits: Mapping[str, Robustness]) -> None:
        """Write what `read_robustness` reads."""
        arrays, metadata = {}, {}
        for split, robustness in splits.items():
            arrays[f"{split}/tried"], arrays[f"{split}/right"] = robustness.num_scored, robustness.num_correct
            if robustness.credit is not None:
                arrays[f"{split}/credit"] = robustness.credit
            metadata[split] = robustness.scores | {"protocol": {"corruptions": robustness.corruptions}}
            for index, outcomes in enumerate(robustness.shifted.values()):
                arrays[_shifted_key("shifted_labels", split, index)] = outcomes.labels
                arrays[_shifted_key("shifted", split, index)] = outcomes.credit
                if outcomes.clusters is not None:
                    arrays[_shifted_key("shifted_clusters", split, index)] = outcomes.clusters
        storage.write_arrays(self._scores_path(suite_key), arrays, metadata)

    # Files that other commands add

    def benchmark_scores_path(self, benchmark: str) -> Path:
        """Return the file for the run's scores on a released benchmark."""
        return self.path / f"scores-{benchmark}.json"

    def onnx_path(self, *, int8: bool) -> Path:
        """Return where `export` writes by default."""
        return self.path / ("model-int8.onnx" if int8 else "model.onnx")

    def read_model_files(self) -> list[ModelFile]:
        """Read the size and the latency of the weights and of each export, as far as they have been measured."""
        path = self.path / _MODEL_FILES
        return storage.read_record(path, _ModelFiles).files if path.exists() else []

    def record_model_file(self, file: ModelFile) -> None:
        """Add a file to those that `read_model_files` reads, in place of any with the same name."""
        files = {known.name: known for known in self.read_model_files()} | {file.name: file}
        storage.write_record(self.path / _MODEL_FILES, _ModelFiles(list(files.values())))

    @property
    def tensorboard_path(self) -> Path:
        """The folder for TensorBoard's logs."""
        return self.path / "tensorboard"

    @property
    def tracking_path(self) -> Path:
        """The file in which each logger records its tracker's run, and how much of it has been written."""
        return self.path / "tracking.json"


def _stored_arrays(predictions: Predictions) -> dict[str, Array]:
    arrays = {name: array for name, array in predictions._asdict().items() if array is not None}
    return {name: array for name, array in arrays.items() if name != "log_odds" or array.size <= MAX_STORED_LOGITS}


def _shifted_key(name: str, split: str, index: int) -> str:
    return f"{name}/{index}" if split == "test" else f"{split}/{name}/{index}"


def _hex_to_bytes(hashes: Collection[str]) -> Array:
    """Return the bytes of the sorted hashes, end to end."""
    return np.frombuffer(bytes.fromhex("".join(sorted(hashes))), np.uint8)
