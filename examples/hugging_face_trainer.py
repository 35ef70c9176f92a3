"""Mixup as the collator of a Hugging Face Trainer."""

import tempfile

from shapes import bars
from torch.nn.functional import cross_entropy
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments

import mixwell as mw


def rows() -> list[dict]:
    return [{"pixel_values": image / 255, "labels": label} for image, label in bars()]


def soft_cross_entropy(outputs, labels, num_items_in_batch=None):
    """Left to itself, the model would take float target rows for multi-label data, and use BCE."""
    return cross_entropy(outputs.logits, labels)


model = ResNetForImageClassification(ResNetConfig(embedding_size=16, hidden_sizes=[16], depths=[1], num_labels=2))
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=32, learning_rate=0.01, num_train_epochs=6, report_to="none"
    )
    mixup = mw.Mixup(num_classes=2, alpha=0.2)
    Trainer(model, arguments, mixup, rows(), compute_loss_func=soft_cross_entropy).train()

    # A Trainer uses its one collator for evaluation too, so evaluate with another that does not mix.
    found = Trainer(model, arguments).predict(rows())
print(f"accuracy {(found.predictions.argmax(1) == found.label_ids).mean():.2f}")
