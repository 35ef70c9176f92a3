"""A training loop with nothing of mixwell's but the network: torch's SGD, and torchvision's crops, flips and mixing."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.transforms import v2

from mixwell.models.networks import NETWORKS

NUM_CLASSES = 10
MIXERS = {"mixup": v2.MixUp(num_classes=NUM_CLASSES), "cutmix": v2.CutMix(num_classes=NUM_CLASSES)}


def trained(images, labels, folder, settings):
    """Return a model for uint8 images, which is trained unless `folder` has its weights."""
    torch.manual_seed(settings["seed"])
    pixels = images / 255
    normalise = v2.Normalize(pixels.mean((0, 2, 3)).tolist(), pixels.std((0, 2, 3)).tolist())
    network = NETWORKS[settings["model"]](NUM_CLASSES).to(memory_format=torch.channels_last)
    weights = folder / "weights.pt"
    if not weights.exists():
        _train(nn.Sequential(normalise, network), pixels, labels, settings)
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(network.state_dict(), weights)
    network.load_state_dict(torch.load(weights))
    return nn.Sequential(v2.ToDtype(torch.float32, scale=True), normalise, network).eval()


def _train(model, pixels, labels, settings):
    side, batch_size = pixels.shape[-1], settings["batch_size"]
    augment = v2.Compose([v2.RandomCrop(side, padding=round(side * settings["max_shift"])), v2.RandomHorizontalFlip()])
    optimizer = torch.optim.SGD(
        model.parameters(), settings["lr"], momentum=0.9, nesterov=True, weight_decay=settings["weight_decay"]
    )
    steps_per_epoch = len(pixels) // batch_size
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings["epochs"] * steps_per_epoch)
    for _ in range(settings["epochs"]):
        for rows in torch.randperm(len(pixels)).split(batch_size)[:steps_per_epoch]:
            inputs, targets = torch.stack([augment(image) for image in pixels[rows]]), labels[rows]
            if settings["method"] in MIXERS:
                inputs, targets = MIXERS[settings["method"]](inputs, targets)
            optimizer.zero_grad()
            cross_entropy(model(inputs.contiguous(memory_format=torch.channels_last)), targets).backward()
            optimizer.step()
            schedule.step()
