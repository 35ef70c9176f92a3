"""CutMix moves masks with their pixels, and Cutout marks its holes to be ignored."""

import torch
from shapes import bars
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.transforms import v2

import mixwell as mw

IGNORE_INDEX = 255
images = bars().tensors[0]
masks = (images[:, 0] >= 150).long()  # (N, H, W): 1 on the bar.

model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1))
optimizer = torch.optim.AdamW(model.parameters(), 0.03)
augment = v2.Compose([mw.CutMix(per_sample=True), mw.Cutout(size=6, mask_fill=IGNORE_INDEX)])

for _ in range(60):
    indices = torch.randperm(len(images))[:32]
    batch, targets = augment(images[indices], masks[indices])
    optimizer.zero_grad()
    cross_entropy(model(batch / 255), targets, ignore_index=IGNORE_INDEX).backward()
    optimizer.step()

pixel_accuracy = (model(images / 255).argmax(1) == masks).float().mean()
print(f"accuracy {pixel_accuracy:.2f}")
