"""The images that a finished run's model was trained or tuned on."""

from mixwell.data.seen import SeenImages
from mixwell.runs import RunDir


def read_seen_images(run_dir: RunDir) -> SeenImages:
    """Read them from a run's folder. One that stores no perceptual hashes recognises only exact copies."""
    splits = run_dir.read_splits()
    test_digests = frozenset(splits.pop("test").digests)
    digests = frozenset(digest for split in splits.values() for digest in split.digests)
    if not run_dir.has_seen_images:
        return SeenImages(digests, test_digests=test_digests)
    inherited_digests, perceptual_hashes = run_dir.read_seen_images()
    return SeenImages(digests | inherited_digests, perceptual_hashes=perceptual_hashes, test_digests=test_digests)


def write_seen_images(run_dir: RunDir, seen: SeenImages) -> None:
    """Store them in a run's folder."""
    run_dir.write_seen_images(seen.digests, seen.perceptual_hashes)
