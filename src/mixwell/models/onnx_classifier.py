"""An exported file as a `Classifier`, so that it is scored and used just as a run is."""

from pathlib import Path

import torch
from torch import Tensor, nn

from mixwell.data.preprocessing import Preprocessing
from mixwell.models.classifier import Classifier
from mixwell.models.onnx_file import INPUT, LOGITS, PROBABILITIES, Metadata, open_session, require_onnx_packages
from mixwell.runs.records import ClassPriors
from mixwell.runs.scores import Protocol
from mixwell.task import TASKS

_BATCH_SIZE = 16


class OnnxNetwork(nn.Module):
    """Runs an exported file in ONNX Runtime, on the CPU and with as many threads as torch has."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.session = open_session(path, torch.get_num_threads())

    def forward(self, images: Tensor) -> Tensor:
        [logits] = self.session.run([LOGITS], {INPUT: images.detach().float().cpu().numpy()})
        return torch.from_numpy(logits).to(images.device)


class OnnxClassifier(Classifier):
    """A file that `export` wrote. Its normalisation and its logit offsets are inside the file."""

    def __init__(self, path: Path) -> None:
        require_onnx_packages()
        network = OnnxNetwork(path)
        metadata = Metadata.of_session(network.session, path)
        super().__init__(network, metadata.classes, Preprocessing.of(metadata.preprocess), [0], [1])
        self.priors, self.batch_size = metadata.priors, _BATCH_SIZE
        self.task = TASKS[metadata.task]
        provenance = metadata.mixwell
        if provenance is None:  # An earlier release wrote it.
            self.fitted_temperature = self._measure_temperature(network)
            self.class_priors = ClassPriors(shares=[], decision_weights=metadata.decision_weights)
            self.protocol |= Protocol(priors=metadata.priors) if metadata.priors else Protocol()
            self.scoring_notes = [
                "This file does not record which images its model was trained on, so none is left out. Score it only "
                "on new images, or export the run again."
            ]
        else:
            self.fitted_temperature, self.class_priors = provenance.temperature, provenance.class_priors
            self.training_shares, self.protocol = provenance.training_shares, provenance.protocol
            self.seen = provenance.seen_images
            self.scoring_notes = [
                "An exported file recognises the very images that it was trained on. Only its run's folder also "
                "recognises their resized copies and their groups in other data."
            ]
        self.temperature = self.fitted_temperature or 1.0

    def _measure_temperature(self, network: OnnxNetwork) -> float:
        """The gap between two logits is the temperature times the gap between their log-probabilities."""
        images = torch.rand(4, 3, *self.input_size, generator=torch.Generator().manual_seed(0)).numpy()
        logits, probabilities = map(torch.from_numpy, network.session.run([LOGITS, PROBABILITIES], {INPUT: images}))
        ratios = logits.topk(2).values.diff() / probabilities.topk(2).values.log().diff()
        return float(ratios.nanmedian())
