"""What a finished run's folder says of its model."""

from pathlib import Path

import numpy as np
import torch

from mixwell.data.seen import SeenImages
from mixwell.runs import store
from mixwell.runs.data_records import Members
from mixwell.runs.records import Results, Setup
from mixwell.runs.store import RESULTS, SEEN, SETTINGS, SPLITS, WEIGHTS


def finished(folder: Path) -> tuple[Path, Results]:
    """The folder and the results of a run, or of the run that a comparison recommends."""
    if not (folder / SETTINGS).is_file():
        raise ValueError(f"{folder} is not a run folder: it has no {SETTINGS}")
    store.read(folder / SETTINGS, Setup)  # A later format is named as that, finished or not.
    if not (folder / RESULTS).exists():
        raise ValueError(f"{folder} has not finished: run the same command again to resume it")
    results = store.read(folder / RESULTS, Results)
    if results.verdict is not None:
        if results.verdict.run is None:
            raise ValueError(f"{folder} recommends no method: name one of its runs, <method>/seed-<n>")
        return finished(folder / results.verdict.run)
    if not (folder / WEIGHTS).exists():
        raise ValueError(f"{folder} finished, but its {WEIGHTS} is gone")
    return folder, results


def write_seen(folder: Path, seen: SeenImages) -> None:
    """Digests are stored as rows of eight bytes."""
    digests = np.frombuffer(bytes.fromhex("".join(sorted(seen.digests))), np.uint8).reshape(-1, 8)
    store.write_tensors(
        folder / SEEN, {"digests": torch.tensor(digests), "sketches": torch.tensor(seen.perceptual_hashes)}
    )


def read_seen(folder: Path) -> SeenImages:
    """Without the sketches, a run knows its pictures only pixel for pixel."""
    splits = store.read(folder / SPLITS, dict[str, Members])
    digests = frozenset(digest for name, own in splits.items() if name != "test" for digest in own.digests)
    seen = SeenImages(digests, test_digests=frozenset(splits["test"].digests))
    if not (folder / SEEN).exists():
        return seen
    stored = {name: tensor.numpy() for name, tensor in store.read_tensors(folder / SEEN).items()}
    return seen._replace(
        digests=digests | {row.tobytes().hex() for row in stored["digests"]}, perceptual_hashes=stored["sketches"]
    )
