"""The folds that mixwell makes."""

import numpy as np
import pytest

from mixwell.data.dataset import ImageSet
from mixwell.data.folds import assign_folds, default_folds, describe_missing_classes, unite_clusters


def image_set(labels, clusters=None):
    names = [f"image {row}" for row in range(len(labels))]
    clusters = np.arange(len(labels)) if clusters is None else np.array(clusters)
    return ImageSet(names, names, np.array(labels), None, digests=names, clusters=clusters)


def in_groups(labels, sizes):
    """Return one group of each size, whose images all have its label."""
    return image_set(np.repeat(labels, sizes), np.repeat(range(len(sizes)), sizes))


def partition(folds):
    return frozenset(frozenset(np.flatnonzero(folds == fold).tolist()) for fold in set(folds.tolist()))


@pytest.mark.parametrize("seed", range(5))
def test_five_unequal_groups_get_a_fold_each(seed):
    images = in_groups([0, 1, 0, 1, 0], [100, 20, 3, 2, 1])
    assert partition(assign_folds(images, 5, seed)) == partition(images.clusters)


def test_four_groups_are_refused_unless_the_number_of_folds_is_our_choice():
    images = in_groups([0, 1, 0, 1], [9, 5, 3, 2])
    with pytest.raises(ValueError, match=r"Cannot make 5 folds from 19 images in 4 groups.*Ask for fewer folds"):
        assign_folds(images, 5, 0)
    assert partition(default_folds(images, 0)) == partition(images.clusters)
    assert set(default_folds(image_set([0, 1] * 9), 0)) == set(range(5))


@pytest.mark.parametrize(
    "images",
    [image_set([0, 1], [0, 0]), image_set([0, 1]), image_set([0] * 9), in_groups([0] * 9 + [1], [3] * 10)],
)
def test_a_fold_must_leave_two_classes_to_train_on(images):
    assert default_folds(images, 0) is None
    with pytest.raises(ValueError, match=r"Cannot make 2 folds|two or more classes"):
        assign_folds(images, 2, 0)


def test_classes_of_one_group_each_get_different_folds():
    images = image_set([1, 2, *[0] * 20])
    assert all(len(set(assign_folds(images, 2, seed)[:2])) == 2 for seed in range(10))


@pytest.mark.parametrize("rare_sizes", [[4] * 5, [30, 4, 1, 1, 1]])
def test_every_fold_gets_a_rare_group_and_seeds_give_different_partitions(rare_sizes):
    images = in_groups([0] * 15 + [1] * 5, [4] * 15 + rare_sizes)
    all_folds = [assign_folds(images, 5, seed) for seed in range(20)]
    for folds in all_folds:
        assert set(folds[images.labels == 1]) == set(range(5))
        assert np.bincount(folds[images.labels == 0]).tolist() == [12] * 5
    assert len(set(map(partition, all_folds))) == 20


@pytest.mark.parametrize("seed", range(20))
def test_random_data_gets_whole_clusters_in_any_order(seed):
    rng = np.random.default_rng(seed)
    count, num_folds = rng.integers(60, 200), int(rng.integers(2, 8))
    labels = rng.integers(0, rng.integers(2, 30), count)
    images = image_set(labels, rng.integers(0, rng.integers(10, 100), count))
    folds = assign_folds(images, num_folds, seed)
    assert set(folds) == set(range(num_folds))
    assert len(set(zip(images.clusters, folds, strict=True))) == len(set(images.clusters))

    order = rng.permutation(count)
    shuffled = images.subset(order)
    shuffled.clusters[:] = rng.permutation(100)[shuffled.clusters]
    assert assign_folds(shuffled, num_folds, seed).tolist() == folds[order].tolist()

    ungrouped = assign_folds(image_set(labels), num_folds, seed)
    for label in set(labels):
        assert np.ptp(np.bincount(ungrouped[labels == label], minlength=num_folds)) <= 1


def test_many_small_classes_give_folds_of_one_size():
    assert np.ptp(np.bincount(assign_folds(image_set(np.arange(1000) // 2), 5, 0))) <= 4


def test_most_images_keep_their_fold_when_a_few_are_added():
    images = image_set(np.random.default_rng(0).integers(0, 6, 2040))
    before, after = assign_folds(images.subset(range(2000)), 5, 0), assign_folds(images, 5, 0)
    assert np.mean(before == after[:2000]) > 0.96


def test_missing_classes_are_named():
    images, folds = image_set([0, 0, 0, 1, 1, 2, 2]), np.array([0, 1, 2, 0, 1, 2, 2])
    in_one, in_some = describe_missing_classes(images, folds, ["cat", "dog", "emu", "only in test"])
    assert "Only one group or fold has images of 'emu', so" in in_one
    assert in_some == "Some of the 3 folds have no image of 'dog'."
    assert describe_missing_classes(images.subset([0, 1, 2]), folds[:3], ["cat"]) == []


def test_the_notes_stay_short_with_many_classes():
    notes = describe_missing_classes(image_set(range(1000)), np.arange(1000) % 5, [f"n{i}" for i in range(1000)])
    assert "'n3' and 996 more" in notes[0]
    assert len("".join(notes)) < 200


def test_a_cluster_moves_to_where_most_of_it_is_and_ties_go_either_way():
    images = image_set([0] * 6, [0, 0, 0, 1, 1, 2])
    assert unite_clusters(images, np.array([0, 2, 2, 1, 1, 0]), 0).tolist() == [2, 2, 2, 1, 1, 0]
    pairs = image_set([0] * 200, np.arange(200) // 2)
    assert 0.35 < unite_clusters(pairs, np.arange(200) % 2, 0).mean() < 0.65
