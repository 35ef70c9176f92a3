"""What augmentation costs inside a training step on CIFAR-10."""

import itertools
import tempfile

import torch

import mixwell as mw
from benchmarks.preparing import model_spec
from benchmarks.timing import Row, race
from mixwell.devices import choose_device
from mixwell.distributed import Runtime
from mixwell.methods.spec import MethodSpec
from mixwell.training.learner import Learner
from mixwell.training.spec import RunSpec


def steps(cifar, threads):
    """Two epochs of augmix-nojs stand in for a half-trained network."""
    torch.set_num_threads(threads)
    device = choose_device(None)
    with tempfile.TemporaryDirectory() as out:
        mw.train(cifar, method="augmix-nojs", model="small", epochs=2, out=out, progress=False)
        model = mw.load(out)
    runtime = Runtime(device, workers=0)
    spec = model_spec(cifar, runtime, model="small", lr=1e-9)
    step_indices, loader, size = itertools.count(), spec.train_loader, spec.settings.batch_size

    def learner(method):
        return Learner(RunSpec.of(spec, MethodSpec.of(method)), mw.dual_norm(model.network).train(), runtime)

    def stepping(learner):
        def call():
            index = next(step_indices)
            learner.step(*loader[index], index, 0.5)

        return call

    def augmenting(learner):
        def call():
            images, labels = loader[next(step_indices)]
            learner.objective.views(learner.to_device(images), labels)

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
