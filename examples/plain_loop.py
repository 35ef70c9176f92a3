"""TrivialAugment, then Mixup or CutMix, in a plain PyTorch loop."""

import torch
from shapes import bars, network, report
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import mixwell as mw

model = network()
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
# A large rotation would turn one class into the other, so it is left out.
augment = mw.TrivialAugment(ops=["identity", "autocontrast", "equalize", "brightness", "contrast", "posterize"])
mix = mw.OneOf([mw.Mixup(num_classes=2, alpha=0.2), mw.CutMix(num_classes=2)])

for epoch in range(8):
    mix.p = 1 if epoch < 6 else 0  # Turn mixing off for the last two epochs.
    for images, labels in DataLoader(bars(), 32, shuffle=True):
        images, targets = mix(augment(images), labels)
        optimizer.zero_grad()
        cross_entropy(model(images / 255), targets).backward()
        optimizer.step()

report(model)
