"""Mixup in a Hugging Face Trainer."""

import tempfile

from shapes import bars
from torch.nn.functional import cross_entropy
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments

import mixwell as mw


def make_dataset() -> list[dict]:
    """Return one dict for each image, with `(3, 24, 24)` float `pixel_values` in [0, 1] and a class index."""
    return [{"pixel_values": image / 255, "labels": label} for image, label in bars()]


def soft_cross_entropy(outputs, labels, num_items_in_batch=None):
    """Return cross-entropy on Mixup's soft targets. The model's own loss would take them for multi-label data.

    The Trainer adds up the losses of the batches that it accumulates, and `num_items_in_batch` counts their images.
    """
    return cross_entropy(outputs.logits, labels, reduction="sum") / (num_items_in_batch or len(labels))


class MixupTrainer(Trainer):
    """A Trainer that mixes in its training step. As the `data_collator`, Mixup would also mix the evaluation images."""

    mixup = mw.Mixup(num_classes=2, alpha=0.2)

    def training_step(self, model, inputs, num_items_in_batch=None):
        return super().training_step(model, self.mixup(inputs), num_items_in_batch)


model = ResNetForImageClassification(ResNetConfig(embedding_size=16, hidden_sizes=[16], depths=[1], num_labels=2))
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=32, learning_rate=0.01, num_train_epochs=6, report_to="none"
    )
    trainer = MixupTrainer(model, arguments, train_dataset=make_dataset(), compute_loss_func=soft_cross_entropy)
    trainer.train()
    output = trainer.predict(make_dataset())

accuracy = (output.predictions.argmax(1) == output.label_ids).mean()
print(f"accuracy {accuracy:.2f}")
