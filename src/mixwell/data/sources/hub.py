"""Data sets on the Hugging Face hub: `owner/name`, or `owner/name:configuration`."""

from pathlib import Path, PurePosixPath

from mixwell.config import LayoutSettings
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.parquet import read_parquet
from mixwell.data.sources.shards import by_split, refuse_gaps
from mixwell.data.words import split_named

HUB_NAMES = {"cifar10": "uoft-cs/cifar10", "cifar100": "uoft-cs/cifar100"}
_CONVERTED = "refs/convert/parquet"  # Where the hub keeps its own Parquet copy of a data set in any other form.


def read_hub(name: str, layout: LayoutSettings) -> Listing:
    """Download one configuration's Parquet files, or find them in huggingface_hub's cache."""
    from huggingface_hub import snapshot_download

    given, _, configuration = name.partition(":")
    repo = HUB_NAMES.get(given, given)
    try:
        revision, listed, cached = _listing(repo)
    except Exception as error:  # Which types a failed request raises depends on the hub's HTTP client.
        raise _refusal(name, repo, error) from error
    wanted = _of_one_configuration(listed, given, configuration)
    try:
        root = cached or Path(snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=wanted))
    except Exception as error:
        raise _refusal(name, repo, error) from error
    if missing := [file for file in wanted if not (root / file).exists()]:
        raise ValueError(
            f"{missing[0]} of {repo} could not be fetched. Check the connection, and run the command again"
        )
    refuse_gaps(files := [root / file for file in wanted])
    listing = read_parquet(files, root, name, layout)
    listing.notes += ["The hub cannot be reached, so these are the files that were downloaded before."] * bool(cached)
    return listing


def _listing(repo: str) -> tuple[str | None, list[str], Path | None]:
    """The revision that has Parquet files, and their names. Offline, those in the cache, and where they are."""
    from huggingface_hub import errors, list_repo_files, snapshot_download

    failure: Exception | None = None
    for revision in None, _CONVERTED:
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
        if parquet := sorted(own for own in names if own.endswith(".parquet")):
            return revision, parquet, root
    if failure:
        raise failure
    return None, [], None


def _of_one_configuration(names: list[str], repo: str, asked: str) -> list[str]:
    """A configuration is a top folder that is not a split."""
    if not names:
        raise ValueError(f"the Hugging Face data set {repo} has no Parquet files. Download it, and name its folder")
    tops = {own: next(iter(PurePosixPath(own).parent.parts), "") for own in names}
    known = sorted({top for top in tops.values() if top and not split_named(top)})
    if asked not in known and (asked or len(known) > 1):
        problem = f"has no configuration {asked!r}" if asked else "has several configurations"
        raise ValueError(f"{repo} {problem}: name one of {', '.join(f'{repo}:{own}' for own in known) or repo}")
    chosen = [own for own in names if not asked or tops[own] == asked]
    if any(part.startswith("partial-") for own in chosen for part in PurePosixPath(own).parent.parts):
        raise ValueError(f"the hub has converted only a part of {repo} to Parquet. Download it, and name its folder")
    groups = by_split([Path(own) for own in chosen], Path())
    return [file.as_posix() for split, own in groups.items() if split or len(groups) == 1 for file in own]


def _refusal(name: str, repo: str, error: Exception) -> ValueError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return ValueError(f"{repo} is gated: accept its terms on its Hugging Face page, then run `hf auth login`")
    if isinstance(error, errors.RepositoryNotFoundError):
        return ValueError(
            f"{name!r} is no file or folder here, and the Hugging Face hub shows no such data set. If it is private, "
            "run `hf auth login`"
        )
    return ValueError(
        f"{name!r} is no file or folder here, and {repo} could not be fetched from the Hugging Face hub "
        f"({type(error).__name__}). Check the connection; offline, name a folder of its Parquet files"
    )
