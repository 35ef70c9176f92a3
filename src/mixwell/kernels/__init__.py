"""One interface to the three back ends.

`reference` and `reference_stages` (torch) define every function. `cpu` (Numba) and `gpu` (Triton) give the same bytes
for the functions and dtypes that they support, and everything else falls back to torch. Partners and boxes are
validated here, because the kernels use them as indices. The kernels themselves clamp the addresses that a program
computes.
"""

from torch import Tensor

from mixwell import checks
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.kernels import reference, reference_stages
from mixwell.kernels.backends import backend_for, use_backend
from mixwell.kernels.pipeline import chains, concatenate, run, run_list
from mixwell.pixels import Scale

__all__ = [
    "blend",
    "chains",
    "check_boxes",
    "check_partners",
    "concatenate",
    "mixup",
    "paste",
    "paste_resized",
    "run",
    "run_list",
    "select",
    "use_backend",
]


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """Compute normalised weighted sums of images, which are differentiable with respect to the weights.

    Args:
        stack: uint8 images of shape `(N, K, C, H, W)`.
        weights: float32 weights of shape `(N, K)`.
        scale: The normalisation of the output.

    Returns:
        float32 images of shape `(N, C, H, W)`.
    """
    return backend_for("blend", stack).blend(stack, weights, scale)


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """Blend each sample with its partner.

    Args:
        images: A uint8 or float batch of shape `(N, ...)`.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        lam: The weight λ of the sample itself, of shape `(N,)` in [0, 1].

    Returns:
        λ·image + (1 - λ)·partner, with the shape and dtype of the input.
    """
    check_partners(partners, images.shape[0])
    checks.shaped("the plan's lam", lam, partners.shape)
    if not _are_within(lam, 0, 1):
        checks.within("the plan's lam", lam, 0, 1)
    return backend_for("mixup", images).mixup(images, partners, lam)


def paste(images: Tensor, partners: Array, boxes: Array, *, may_overwrite: bool = False) -> Tensor:
    """Copy a box from each sample's partner into the sample.

    Args:
        images: A batch of shape `(N, ..., H, W)` and any dtype.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        boxes: int64 of shape `(N, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive.
        may_overwrite: Whether the result may be `images` itself. Each sample must then be the partner of one.

    Returns:
        A batch with the shape and dtype of the input.
    """
    check_partners(partners, images.shape[0])
    check_boxes(boxes, (images.shape[0], 4), *images.shape[-2:])
    backend = backend_for("paste", images)
    if may_overwrite and backend is not reference:
        return backend.paste_in_place(images, partners, boxes)
    return backend.paste(images, partners, boxes)


def paste_resized(images: Tensor, partners: Array, boxes: Array, *, nearest: bool) -> Tensor:
    """Resize each sample's whole partner into a box of the sample.

    Args:
        images: A batch of shape `(N, C, H, W)`. Unless `nearest` is set, it is uint8 or floating point.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        boxes: int64 of shape `(N, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive.
        nearest: Whether to take the nearest pixel instead of filtering bilinearly.

    Returns:
        A new batch with the shape and dtype of the input.
    """
    check_partners(partners, images.shape[0])
    check_boxes(boxes, (images.shape[0], 4), *images.shape[-2:])
    if nearest:
        return reference_stages.paste_resized(images, partners, boxes, nearest=True)
    backend = backend_for("paste_resized", images)
    return (reference_stages if backend is reference else backend).paste_resized(images, partners, boxes)


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """Keep each pixel where its mask is true, and take the partner's pixel elsewhere.

    Args:
        images: A batch of shape `(N, ..., H, W)` and any dtype.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        masks: bool of shape `(N, H, W)`, or `(1, H, W)` for one shared mask.

    Returns:
        A new batch with the shape and dtype of the input.
    """
    check_partners(partners, images.shape[0])
    return backend_for("select", images).select(images, partners, masks)


@compiled
def _are_within(values: Array, low: float, high: float) -> bool:
    for value in values:  # noqa: SIM110 (Numba has no generator expressions)
        if not low <= value <= high:
            return False
    return True


@compiled
def _first_invalid_box(boxes: Array, height: int, width: int) -> int:
    for n in range(len(boxes)):
        if not (0 <= boxes[n, 0] <= boxes[n, 2] <= height and 0 <= boxes[n, 1] <= boxes[n, 3] <= width):
            return n
    return -1


def check_partners(partners: Array, count: int) -> None:
    """Raise a ValueError unless `partners` holds one valid batch index for each of `count` samples."""
    checks.shaped("the plan's partners", partners, (count,))
    if not _are_within(partners, 0, count - 1):
        checks.within("the plan's partners", partners, 0, count - 1)


def check_boxes(boxes: Array, shape: tuple[int, ...], height: int, width: int) -> None:
    """Raise a ValueError unless the boxes have the expected shape and lie inside the image.

    Args:
        boxes: An integer array. Each box is (top, left, bottom, right) in pixels, with bottom and right exclusive.
        shape: The shape that `boxes` must have.
        height: The height of the images.
        width: The width of the images.
    """
    checks.shaped("the plan's boxes", boxes, shape)
    flat_boxes = boxes.reshape(-1, 4)
    invalid = _first_invalid_box(flat_boxes, height, width)
    if invalid >= 0:
        raise ValueError(
            f"the plan's boxes must be (top, left, bottom, right) inside a {height}×{width} image, "
            f"got {flat_boxes[invalid].tolist()}"
        )
