"""From a request and the user's data to the models and runs that are to be trained."""

import dataclasses
from collections.abc import Sequence

import msgspec
import numpy as np
import torch
from torch import nn

from mixwell import checks
from mixwell.config import Request, Settings, merge
from mixwell.data.cache import open_cache
from mixwell.data.dataset import ImageDataset
from mixwell.data.folds import cross_validated_images, describe_missing_classes, with_default_folds
from mixwell.data.prepare import PreparedData
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.summary import summary_lines
from mixwell.distributed import Runtime
from mixwell.evaluation.corruptions import NAMES
from mixwell.experiments.method_images import check_not_scored, scan_method_images
from mixwell.experiments.stored import StoredRun
from mixwell.methods.cached import CachedObjective, needs_network
from mixwell.methods.parsing import Term
from mixwell.methods.registry import BASELINE, BEST_FOR_STUDENTS, BEST_ON_CACHED_VIEWS
from mixwell.methods.spec import MethodSpec, parse_method
from mixwell.methods.teacher import check_teachable_on_views
from mixwell.models.features import FeatureCache
from mixwell.models.lookup import find_provider
from mixwell.models.providers import DEFAULT_STUDENT_MODEL, DEFAULT_STUDENT_SIZE, Provider, default_model, provider_for
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.progress import Progress
from mixwell.rng import fork_global_rngs
from mixwell.task.operating_points import check_reachable
from mixwell.training.defaults import median_side, resolve
from mixwell.training.spec import ModelSpec, RunSpec, make_student_loader, make_train_loader
from mixwell.training.teaching import Teaching

_TRIAL_IMAGES = 8


def announce_unused_options(methods: Sequence[MethodSpec], request: Request, progress: Progress) -> None:
    """Options of a method that is not run are no error, since one file may serve many runs."""
    options = request.get("options", {})
    used = {name for method in methods for name in method.select_options(options)}
    unused = [name for name in options if name not in used]
    if unused:
        progress.log(f"The options for {', '.join(unused)} are not used, because no method of that name is run.")


def requested_provider(request: Request) -> Provider | None:
    """Return the provider of the requested model, or None if the model is to be chosen from the data."""
    model = request.get_object("model")
    return None if model is None else find_provider(model, request.get("weights"))


def prepare_model(
    data: PreparedData,
    request: Request,
    provider: Provider | None,
    stored: StoredRun | None,
    runtime: Runtime,
    *,
    name: str | None = None,
    comparing: bool = False,
    teaching: Teaching | None = None,
) -> ModelSpec:
    """Choose the model if none was requested, and resolve its settings. The ranks of `runtime` share each batch."""
    dataset, summary = data
    if provider is None:
        model_name = default_model(median_side(dataset), len(dataset.splits["train"]), request, comparing=comparing)
        provider = provider_for(model_name, request.get("weights"))
        if provider.name == DEFAULT_STUDENT_MODEL:
            request = merge({"image_size": DEFAULT_STUDENT_SIZE}, request)
    num_unlabeled = teaching.record.unlabeled_images if teaching else 0
    settings, preprocessing, flip_reason = resolve(request, provider, dataset, runtime.world.size, num_unlabeled)

    earlier = stored.setup if stored and stored.is_same_model else None
    if earlier and (earlier.settings.model, earlier.settings.image_size) == (settings.model, settings.image_size):
        preprocessing = Preprocessing.of(earlier.input)
    described_input = earlier.data.understood.get("Input") if earlier else None
    understood = summary.understood | {
        "Input": described_input or _describe_input(dataset, settings, preprocessing, flip_reason)
    }
    if teaching:
        understood |= teaching.descriptions
    train_images = dataset.splits["train"]
    if settings.cross_validate:
        dataset = _with_folds(dataset, settings, provider, teaching)
        train_images = cross_validated_images(dataset)
        notes = [*summary.notes, *describe_missing_classes(train_images, train_images.folds, dataset.classes)]
        summary = msgspec.structs.replace(summary, notes=list(dict.fromkeys(notes)))
    model = ModelSpec(
        name=name or settings.model,
        provider=provider,
        settings=settings,
        preprocessing=preprocessing,
        dataset=dataset,
        data_summary=msgspec.structs.replace(summary, understood=understood),
        train_loader=make_train_loader(train_images, len(dataset.classes), settings, preprocessing, runtime),
        teaching=teaching,
        student_loader=make_student_loader(train_images, teaching, settings, preprocessing, runtime),
    )
    if settings.priors != "data":
        dataset.task.check_priors()
    validation = model.scored_splits.get("val")
    check_reachable(model.requirements, None if validation is None else validation.labels, dataset.task)
    # The user's own code may change while its weights do not.
    if settings.views and not model.setup.has_custom_network:
        return dataclasses.replace(model, feature_cache=FeatureCache(open_cache(), provider.base.name))
    return model


def default_method(model: ModelSpec) -> MethodSpec:
    """Return the method that `train` uses if the user names none."""
    if model.teaching:
        return parse_method(BEST_FOR_STUDENTS)
    return parse_method(BEST_ON_CACHED_VIEWS if model.settings.views else BASELINE)


def _describe_input(dataset: ImageDataset, settings: Settings, preprocessing: Preprocessing, flip_reason: str) -> str:
    """Say how large the network's input is, what is cut from the images, and whether training mirrors them."""
    height, width = preprocessing.shape
    size = f"{height} px" if height == width else f"{height}×{width} px (height × width)"
    visible = [preprocessing.visible_fractions(*image_size) for image_size in dataset.splits["train"].sizes]
    cut_height, cut_width = 1 - np.mean(visible, axis=0)
    if cut_height == cut_width == 0:
        clauses = [f"{size}, the whole image"]
    else:
        clauses = [
            f"{size}, cut from the centre, which on average leaves out {cut_width:.0%} of the width and "
            f"{cut_height:.0%} of the height (--no-crop keeps the whole image)"
        ]
    if min(height, width) > SMALL_IMAGE_MAX_SIDE and settings.min_crop_area < 1:
        clauses.append(f"training crops {settings.min_crop_area:.0%} to 100% of the area")
    mirroring = "mirrored in training" if settings.flip else "not mirrored in training"
    clauses.append(f"{mirroring} ({flip_reason})" if flip_reason else mirroring)
    return "; ".join(clauses)


def _with_folds(
    dataset: ImageDataset, settings: Settings, provider: Provider, teaching: Teaching | None
) -> ImageDataset:
    earlier = {provider.name: provider.seen}
    if teaching and teaching.teacher:
        earlier["the teacher"] = teaching.teacher.seen
    for name, seen in earlier.items():
        if seen.digests and seen.contains(cross_validated_images(dataset)).any():
            raise ValueError(
                f"{name} has been trained on some of these images, so they cannot validate the model. "
                "Pass --no-cross-validate"
            )
    with_folds = with_default_folds(dataset, settings.split_seed)
    if with_folds is None:
        raise ValueError(f"{dataset.name} has too few unrelated images to cross-validate. Pass --no-cross-validate")
    return with_folds


def announce(models: Sequence[ModelSpec], stored: StoredRun | None, runtime: Runtime) -> None:
    """Say how the data was read and which models will be trained."""
    runtime.progress.log("\n".join(summary_lines(models[0].data_summary)))
    if stored:
        sentences = [f"The split, and any setting that was not given, are those of {stored.run_dir}."]
        sentences += [f"It has the options {Term(*item)}." for item in stored.remembered["options"].items()]
        runtime.progress.log(" ".join(sentences))
    ranks = f" × {runtime.world.size} ranks" if runtime.world.size > 1 else ""
    for model in models:
        line = f"Model: {model.settings.model}; {model.settings.describe_initialisation()}, on {runtime.device}{ranks}."
        notes = model.provider.notes(model.network_config)
        runtime.progress.log(" ".join([line, *notes, *_describe_cross_validation(model)]))


def _describe_cross_validation(model: ModelSpec) -> list[str]:
    if not model.num_folds:
        return []
    pool, splits = model.train_loader.images, " and ".join(split for split in model.dataset.splits if split != "test")
    return [
        f"It is validated by {model.num_folds}-fold cross-validation on the {len(pool):,} {splits} images, and then "
        "trained on them all."
    ]


def prepare_run(model: ModelSpec, method: MethodSpec, progress: Progress, first_model: str | None = None) -> RunSpec:
    """Describe a run. A method that cannot work fails here, and not after other runs have been trained."""
    run = RunSpec.of(model, method, first_model)
    run = dataclasses.replace(run, method_images=scan_method_images(run, Runtime(progress=progress)))
    check_not_scored(run, model.scored_splits)
    if model.settings.views and needs_network(run.method):
        raise ValueError(
            f"{method.name} needs the network at every step, so it cannot train on cached views. Pass --views 0, or "
            "--no-freeze to fine-tune"
        )
    if model.teaching and model.settings.same_views:
        check_teachable_on_views(run.method)
    run.objective(nn.Identity())  # This refuses a method that conflicts with the settings.
    if run.method.mixes and run.settings.mix_off_epochs >= run.settings.intervals:
        raise ValueError(
            f"with mix_off_epochs = {run.settings.mix_off_epochs}, {method.name} would never mix: lower it"
        )
    for corruptions in (run.method.resembles or {}).values():
        for name in set(corruptions) - set(NAMES):
            suggestion = checks.did_you_mean(name, NAMES)
            if suggestion:  # A name that is like no built-in one may be the user's own condition.
                raise ValueError(f"{method.name} resembles {name!r}, which is not a corruption.{suggestion}")
    if run.why_no_dual_norms:
        progress.log(f"{method.name} trains {model.name} without dual norms, because {run.why_no_dual_norms}.")
    if method.text is None or run.method.overrides_last:  # It is the user's code, or it reaches into the network.
        with fork_global_rngs(torch.device("cpu")):
            _try_a_batch(run)
    return run


def _try_a_batch(run: RunSpec) -> None:
    images, labels = run.model.eval_loader("train").with_batch_size(_TRIAL_IMAGES)[0]
    if not run.settings.views:
        run.objective(run.build_network(load_weights=False))(images, labels)
        return
    for maker in run.view_makers:
        CachedObjective(run.objective(nn.Identity())).make_view(maker, images[:2], labels[:2])
