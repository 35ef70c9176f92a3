"""How long a run is by default, and when it counts as short."""

import math

MIN_LONG_RUN_EPOCHS = 30
"""In fewer epochs a network hardly overfits, so strong regularisation costs more than it gains."""

_MAX_EPOCHS_FROM_SCRATCH = 100
_STEPS_TO_FINE_TUNE, _MAX_EPOCHS_TO_FINE_TUNE = 400, 30


def default_epochs(min_epochs: int, steps_per_epoch: int, steps_from_scratch: int, *, pretrained: bool) -> int:
    """Return enough epochs for a number of steps, so that few images do not make for a run of a few steps."""
    steps = _STEPS_TO_FINE_TUNE if pretrained else steps_from_scratch
    return max(min(math.ceil(steps / steps_per_epoch), _max_epochs(pretrained)), min_epochs)


def longer_epochs(epochs: float, *, pretrained: bool) -> int:
    """Return the length to suggest after a run that was too short for the network to overfit."""
    return max(_max_epochs(pretrained), 10 * math.ceil(3 * epochs / 10))


def _max_epochs(pretrained: bool) -> int:
    return _MAX_EPOCHS_TO_FINE_TUNE if pretrained else _MAX_EPOCHS_FROM_SCRATCH
