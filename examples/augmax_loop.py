"""AugMax added to an existing loop. The marked lines are all that changes."""

import torch
from shapes import bars, network, report
from torch.utils.data import DataLoader

import mixwell as mw

model = mw.dual_norm(network())  # New: call this before the optimiser is built.
objective = mw.Objective(model, "augmax", num_classes=2)  # New.
optimizer = torch.optim.AdamW(model.parameters(), 0.01)

for _ in range(5):
    for images, labels in DataLoader(bars(), 32, shuffle=True):
        loss = objective(images, labels).loss  # Was: cross_entropy(model(images / 255), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

report(mw.single_norm(model))  # New: remove the auxiliary norms for inference.
