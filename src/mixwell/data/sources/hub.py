"""Data sets on the Hugging Face hub."""

from pathlib import Path

from mixwell.data.sources.listing import Layout, Listing
from mixwell.data.sources.parquet import read_parquet
from mixwell.data.sources.tree import walk

HUB_NAMES = {"cifar10": "uoft-cs/cifar10", "cifar100": "uoft-cs/cifar100"}


def read_hub(name: str, layout: Layout) -> Listing:
    """Download a data set's Parquet files, or find them in huggingface_hub's cache."""
    from huggingface_hub import snapshot_download

    repo = HUB_NAMES.get(name, name)
    try:
        root = Path(snapshot_download(repo, repo_type="dataset", allow_patterns="*.parquet"))
    except Exception as error:  # Which types a failed request raises depends on the hub's HTTP client.
        raise ValueError(
            f"{name!r} is no file or folder here, and {repo} could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection; offline, name a folder of its Parquet files"
        ) from error
    if not (files := walk(root) if root.exists() else []):
        raise ValueError(f"the Hugging Face data set {repo} has no Parquet files")
    return read_parquet(files, root, name, layout)
