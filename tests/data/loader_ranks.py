"""What each of two ranks runs for test_loader_ranks.py: one loader under Lightning, Accelerate and the Trainer."""

import json
import os
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import transformers

import mixwell as mw

out, seen = Path(sys.argv[1]), {"lightning": [], "accelerate": [], "trainer": []}
torch.manual_seed(int(os.environ["RANK"]))
rows = [{"pixel_values": torch.zeros(3, 4, 5), "labels": index} for index in range(16)]
loader = mw.Loader(rows, mw.RandomHorizontalFlip(), batch_size=2, shuffle=True)  # Before there are any ranks.


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, pixel_values, labels):
        seen["trainer"] += labels.tolist()
        return {"loss": self.weight * pixel_values.sum()}

    def training_step(self, batch, index):
        seen["lightning"] += batch["labels"].tolist()
        return self.weight * batch["pixel_values"].sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return loader


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet).fit(Module(), loader)

prepared = accelerate.Accelerator(cpu=True).prepare(loader)
seen["accelerate"] = [label for _ in range(2) for batch in prepared for label in batch["labels"].tolist()]

arguments = transformers.TrainingArguments(out, num_train_epochs=2, use_cpu=True, report_to="none", save_strategy="no")
Trainer(Module(), arguments, train_dataset=rows).train()
(out / f"{os.environ['RANK']}.json").write_text(json.dumps(seen))
torch.distributed.barrier()
os._exit(0)  # The three libraries each hold on to the process group.
