"""AugMix with its consistency loss in a LightningModule."""

import lightning
import torch
from shapes import bars, network, report
from torch.utils.data import DataLoader

import mixwell as mw


class Classifier(lightning.LightningModule):
    """A classifier whose loss comes from `mw.Objective`, which holds the network."""

    def __init__(self) -> None:
        super().__init__()
        self.objective = mw.Objective(network(), "augmix", num_classes=2)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        images, labels = batch
        return self.objective(images, labels).loss

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        images, labels = batch
        self.log("accuracy", self.objective(images, labels).accuracy)  # In eval mode the objective augments nothing.

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 0.01)


module = Classifier()
trainer = lightning.Trainer(max_epochs=5, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(module, DataLoader(bars(), 32, shuffle=True), DataLoader(bars(), 32))
report(module.objective.model)
