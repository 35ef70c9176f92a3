"""Divide an epoch's images among ranks and batches, so that no rank waits for another and no image counts twice."""

import numpy as np

from mixwell.checks import Array
from mixwell.distributed import World


def count_batches(num_images: int, batch_size: int, drop_last: bool, world: World) -> int:
    """Return the number of batches in an epoch, which is the same on every rank."""
    if drop_last:
        return num_images // (batch_size * world.size)
    return -(-num_images // (batch_size * world.size))


def share_of(order: Array, batch_size: int, drop_last: bool, world: World) -> Array:
    """Return the positions of this rank's images, given those of all images in the order that the ranks agree on.

    A rank that would have fewer images than batches repeats one. That needs a batch size of 1, or fewer images than
    ranks.
    """
    num_batches = count_batches(len(order), batch_size, drop_last, world)
    share = order[world.rank :: world.size][: num_batches * batch_size]
    if len(share) < num_batches:
        share = np.append(share, order[world.rank % len(order)])
    return share


def split_into_batches(share: Array, batch_size: int, num_batches: int) -> list[Array]:
    """Return a rank's batches. If it has no image left for its last one, that takes an image from the one before."""
    starts = np.arange(1, num_batches) * batch_size
    if num_batches > 1 and starts[-1] == len(share):
        starts[-1] -= 1
    return np.split(share, starts) if num_batches else []
