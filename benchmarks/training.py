"""What augmentation costs inside a training step on CIFAR-10."""

import itertools
import tempfile

import torch

import mixwell as mw
from benchmarks.timing import Row, race
from mixwell.devices import choose_device
from mixwell.distributed import Runtime, World
from mixwell.methods.entries import Entry
from mixwell.progress import Progress
from mixwell.runs.settings import Settings
from mixwell.training.learner import Learner
from mixwell.training.preparing import prepare


def steps(cifar, threads):
    """Two epochs of augmix-nojs stand in for a half-trained network."""
    torch.set_num_threads(threads)
    device = choose_device(None)
    with tempfile.TemporaryDirectory() as out:
        mw.train(cifar, method="augmix-nojs", model="small", epochs=2, out=out, progress=False)
        model = mw.load(out)
    job = prepare(cifar, Settings(lr=1e-9), "small", None, Runtime(device, World(), 0, Progress(False)))
    numbers, size = itertools.count(), job.settings.batch_size

    def learner(method):
        own = job.with_method(Entry.of(method))
        network = mw.dual_norm(model.network)
        head = own.provider.head(network, len(model.classes))
        return Learner(network, own.objective(network), head, own.settings, device, World(), torch.channels_last)

    def stepping(own):
        return lambda: own.step(*job.batches[number := next(numbers)], number, 0.5)

    def augmenting(own):
        def call():
            images, labels = job.batches[next(numbers)]
            own.objective.views(images.to(device).contiguous(memory_format=torch.channels_last), labels)

        return call

    augmix = learner("augmix")
    times = race({"step": stepping(augmix), "augment": augmenting(augmix)}, least=0.5)
    yield Row(
        "Crop, flip and two AugMix views", "the whole step", times["augment"], times["step"], size, 0.05, cost=True
    )
    times = race(
        {"ours": stepping(learner("augmax")), "all": stepping(learner("augmax(tau=None)"))}, repeats=11, least=1.5
    )
    yield Row("An AugMax step", "with every image kept in the search", times["ours"], times["all"], size, 1.3)
    torch.set_num_threads(1)
