"""The images and groups that a finished run's model was trained or tuned on."""

from mixwell.data.group_hashes import GroupHash
from mixwell.data.hashed_images import HashedImages
from mixwell.data.seen import SeenImages
from mixwell.runs import RunDir
from mixwell.runs.run_dir import SeenRecord


def read_seen_images(run_dir: RunDir) -> SeenImages:
    """Read them from a run's folder. One that stores no perceptual hashes recognises only exact copies."""
    splits = run_dir.read_splits()
    test_digests = frozenset(splits.pop("test").digests if "test" in splits else ())
    digests = frozenset(digest for split in splits.values() for digest in split.digests)
    if not run_dir.has_seen_images:
        return SeenImages(digests, test_digests=test_digests)
    record = run_dir.read_seen_images()
    return SeenImages(
        digests=digests | record.digests,
        hashed=HashedImages(*record.hashed) if record.hashed else HashedImages(),
        groups=frozenset(GroupHash(*group) for group in record.groups),
        group_columns=record.group_columns,
        test_digests=test_digests,
        coarse_hashes=record.coarse_hashes,
    )


def write_seen_images(run_dir: RunDir, seen: SeenImages) -> None:
    """Store them in a run's folder."""
    run_dir.write_seen_images(
        SeenRecord(seen.digests, seen.groups, seen.group_columns, seen.hashed, seen.coarse_hashes)
    )
