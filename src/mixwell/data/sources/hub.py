"""The source for data sets on the Hugging Face hub, named `owner/name` or `owner/name:configuration`."""

import dataclasses
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.parquet import list_shards
from mixwell.data.sources.shards import Shards, check_complete, group_by_split
from mixwell.data.sources.table_formats import TABLE_SUFFIXES
from mixwell.data.words import parse_split

ALIASES = {"cifar10": "uoft-cs/cifar10", "cifar100": "uoft-cs/cifar100"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")
_CONVERTED_REVISION = "refs/convert/parquet"  # The hub keeps its Parquet copy of data in any other format here.


class _RepoFiles(NamedTuple):
    """The Parquet files of one revision. `offline_root` is their cached folder if the hub cannot be reached."""

    revision: str | None
    names: list[str]
    offline_root: Path | None


def matches(data: DataInput) -> bool:
    """Return whether the input is a name on the hub. A mistyped path must not be sent there."""
    if not isinstance(data.value, str) or data.is_file or data.is_folder:
        return False
    if data.name in ALIASES:
        return True
    if not _HUB_NAME.fullmatch(data.name):
        return False
    return not data.path.parent.exists() and data.path.suffix not in (*TABLE_SUFFIXES, ".tar")


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """Download the Parquet files of one configuration, or find them in huggingface_hub's cache, and list them."""
    from huggingface_hub import snapshot_download

    given_repo, _, configuration = data.name.partition(":")
    repo = ALIASES.get(given_repo, given_repo)
    try:
        revision, all_names, offline_root = _list_repo(repo)
    except Exception as error:  # The types that a failed request raises depend on the hub's HTTP client.
        raise _download_error(data.name, repo, error) from error
    names = _select_configuration(all_names, given_repo, configuration)
    try:
        root = offline_root or Path(
            snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=names)
        )
    except Exception as error:
        raise _download_error(data.name, repo, error) from error
    for name in names:
        if not (root / name).exists():
            raise ValueError(f"{name} of {repo} could not be fetched. Check the connection and run the command again.")
    files = [root / name for name in names]
    check_complete(files)
    listing = list_shards(Shards(files, root), data.name)
    if offline_root is None:
        return listing
    note = "The hub cannot be reached, so the files that were downloaded earlier are used."
    return dataclasses.replace(listing, notes=[*listing.notes, note])


def _list_repo(repo: str) -> _RepoFiles:
    """Find the revision that has Parquet files. If the hub cannot be reached, look in the cache."""
    from huggingface_hub import errors, list_repo_files, snapshot_download

    failure: Exception | None = None
    for revision in None, _CONVERTED_REVISION:
        root = None
        try:
            names = list_repo_files(repo, repo_type="dataset", revision=revision)
        except errors.RevisionNotFoundError:
            continue
        except errors.RepositoryNotFoundError:
            raise
        except Exception as error:
            try:
                root = Path(snapshot_download(repo, repo_type="dataset", revision=revision, local_files_only=True))
            except errors.LocalEntryNotFoundError:
                failure = error
                continue
            names = [file.relative_to(root).as_posix() for file in root.rglob("*")]
        parquet_names = sorted(name for name in names if name.endswith(".parquet"))
        if parquet_names:
            return _RepoFiles(revision, parquet_names, root)
    if failure:
        raise failure
    return _RepoFiles(None, [], None)


def _select_configuration(names: list[str], repo: str, configuration: str) -> list[str]:
    """Return the files to download. A configuration is a top-level folder that is not named after a split."""
    if not names:
        raise ValueError(f"The Hugging Face data set {repo} has no Parquet files. Download it and name its folder.")
    folders = {name: PurePosixPath(name).parent.parts for name in names}
    top_folders = {parts[0] for parts in folders.values() if parts}
    available = sorted(folder for folder in top_folders if not parse_split(folder))
    choices = ", ".join(f"{repo}:{name}" for name in available) or repo
    if configuration:
        if configuration not in available:
            raise ValueError(f"{repo} has no configuration {configuration!r}: name one of {choices}.")
        names = [name for name in names if folders[name][:1] == (configuration,)]
    elif len(available) > 1:
        raise ValueError(f"{repo} has several configurations: name one of {choices}.")
    if any(part.startswith("partial-") for name in names for part in folders[name]):
        raise ValueError(f"The hub has converted only a part of {repo} to Parquet. Download it and name its folder.")
    files_by_split = group_by_split(Shards([Path(name) for name in names], Path()))
    if len(files_by_split) > 1:
        files_by_split.pop(None, None)
    return [file.as_posix() for files in files_by_split.values() for file in files]


def _download_error(name: str, repo: str, error: Exception) -> ValueError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return ValueError(f"{repo} is gated: accept its terms on its Hugging Face page, then run `hf auth login`.")
    if isinstance(error, errors.RepositoryNotFoundError):
        return ValueError(
            f"There is no file or folder {name!r}, and the Hugging Face hub shows no such data set. If it is private, "
            "run `hf auth login`."
        )
    return ValueError(
        f"There is no file or folder {name!r}, and {repo} could not be fetched from the Hugging Face hub "
        f"({type(error).__name__}). Check the connection. To work offline, name a folder of its Parquet files."
    )
