"""Some methods and callbacks need the network at every step, so that cached views cannot be the default for them."""

from collections.abc import Sequence

from mixwell.config import Request, merge
from mixwell.methods.cached import needs_network
from mixwell.methods.spec import MethodSpec
from mixwell.models.providers import DEFAULT_FINE_TUNED_MODEL
from mixwell.progress import Progress
from mixwell.text import join_words
from mixwell.training.callbacks import Callback
from mixwell.training.spec import ModelSpec


def disable_views_if_needed(
    request: Request, methods: Sequence[MethodSpec], callbacks: Sequence[Callback]
) -> tuple[Request, list[str]]:
    """Return the request, with no cached views if it leaves them open and anything needs the network; and what does."""
    if "views" in request or request.has_teacher:
        return request, []
    options = request.get("options", {})
    causes = [method.name for method in methods if needs_network(method.build(options))]
    causes += [f"the callback {type(callback).__name__}" for callback in callbacks if callback.needs_network_steps]
    return merge(request, {"views": 0}) if causes else request, causes


def announce_network_steps(causes: Sequence[str], model: ModelSpec, request: Request, progress: Progress) -> None:
    """Say why a model that would have been trained on cached views is not."""
    is_frozen = model.settings.trainable_blocks == 0
    chose_model = bool(request.keys() & {"model", "models", "freeze"})
    is_fallback = model.settings.model == DEFAULT_FINE_TUNED_MODEL and not chose_model
    if not causes or not (is_fallback or (is_frozen and model.provider.cached_views_settings)):
        return
    outcome = "is trained step by step with its backbone frozen" if is_frozen else "is fine-tuned"
    progress.log(
        f"Cached views cannot serve {join_words(causes)}, for which the whole network must run at every step. "
        f"So {model.name} {outcome}."
    )
