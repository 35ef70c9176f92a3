"""The source for data sets on the Hugging Face hub, named `owner/name` or `owner/name:configuration`."""

import dataclasses
import glob
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import ColumnType, Listing
from mixwell.data.sources.parquet import list_shards
from mixwell.data.sources.shards import Shards, check_complete, group_by_split
from mixwell.data.sources.table_formats import METADATA_STEM, TABLE_SUFFIXES
from mixwell.data.words import parse_split

ALIASES = {"cifar10": "uoft-cs/cifar10", "cifar100": "uoft-cs/cifar100"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")
_CONVERTED_REVISION = "refs/convert/parquet"  # The hub keeps its Parquet copy of data in any other format here.
_TIMEOUT_SECONDS = 30


class _RepoFiles(NamedTuple):
    """The files of one revision. `offline_root` is their cached folder if the hub cannot be reached."""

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
    """List the repository's own Parquet files if they hold images, and otherwise the hub's conversion of its data."""
    given_repo, _, configuration = data.name.partition(":")
    repo = ALIASES.get(given_repo, given_repo)
    failure: Exception | None = None
    for revision in None, _CONVERTED_REVISION:
        try:
            files = _list_revision(repo, revision)
        except Exception as error:  # The types that a failed request raises depend on the hub's HTTP client.
            failure = failure or error
            continue
        names = sorted(filter(_is_shard, files.names))
        if not names:
            continue
        listing = _list_shards(data.name, repo, files, _select_configuration(names, given_repo, configuration))
        if any(column.type is ColumnType.IMAGE for table in listing.tables for column in table.columns):
            return listing
    if failure:
        raise _download_error(data.name, repo, failure) from failure
    raise ValueError(
        f"The Hugging Face data set {repo} has no Parquet files with images in them. Download it with "
        f"`hf download {repo} --repo-type dataset --local-dir FOLDER`, and name that folder."
    )


def _is_shard(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix == ".parquet" and path.stem.lower() != METADATA_STEM


def _list_revision(repo: str, revision: str | None) -> _RepoFiles:
    """Return the files of a revision, or none if it does not exist. If the hub cannot be reached, look in the cache."""
    from huggingface_hub import dataset_info, errors, list_repo_files

    try:
        # This fails at once without a connection, where the listing would be retried for half a minute.
        dataset_info(repo, revision=revision, timeout=_TIMEOUT_SECONDS)
        return _RepoFiles(revision, list_repo_files(repo, repo_type="dataset", revision=revision), None)
    except errors.RevisionNotFoundError:
        return _RepoFiles(revision, [], None)
    except errors.RepositoryNotFoundError:
        raise
    except Exception:
        with suppress(errors.LocalEntryNotFoundError):
            return _list_cached_revision(repo, revision)
        raise


def _list_cached_revision(repo: str, revision: str | None) -> _RepoFiles:
    """Return the files that a revision had when it was downloaded, so that an interrupted download is noticed."""
    import huggingface_hub

    # Only one configuration's shards were downloaded. Asked for any other file, the client refuses the snapshot.
    root = Path(
        huggingface_hub.snapshot_download(
            repo, repo_type="dataset", revision=revision, local_files_only=True, allow_patterns=[]
        )
    )
    if hasattr(huggingface_hub, "get_cached_repo_tree"):  # Older clients keep no listing.
        with suppress(huggingface_hub.errors.CachedRepoTreeNotFoundError):
            tree = huggingface_hub.get_cached_repo_tree(repo, repo_type="dataset", revision=revision)
            return _RepoFiles(revision, [file.path for file in tree], root)
    return _RepoFiles(revision, [file.relative_to(root).as_posix() for file in root.rglob("*")], root)


def _list_shards(name: str, repo: str, files: _RepoFiles, shard_names: list[str]) -> Listing:
    """Download some of a revision's files, unless they are in the cache, and list them."""
    from huggingface_hub import snapshot_download

    patterns = list(map(glob.escape, shard_names))
    try:
        root = files.offline_root or Path(
            snapshot_download(repo, repo_type="dataset", revision=files.revision, allow_patterns=patterns)
        )
    except Exception as error:
        raise _download_error(name, repo, error) from error
    for shard_name in shard_names:
        if not (root / shard_name).exists():
            raise ValueError(
                f"{shard_name} of {repo} could not be fetched. Check the connection and run the command again."
            )
    paths = [root / shard_name for shard_name in shard_names]
    check_complete(paths)
    listing = list_shards(Shards(paths, root), name)
    if files.offline_root is None:
        return listing
    note = "The hub cannot be reached, so the files that were downloaded earlier are used."
    return dataclasses.replace(listing, notes=[*listing.notes, note])


def _select_configuration(names: list[str], repo: str, configuration: str) -> list[str]:
    """Return the files to download. A configuration is a top-level folder that is not named after a split."""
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
