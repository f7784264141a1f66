"""A linear probe as a notebook would have it, on PyTorch: `probe.py SPLIT ANSWER BACKBONE`."""

import csv
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import Dinov2Model, SiglipVisionModel

BATCH = 8
_SIGLIP = ("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")


def backbone(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    if name == "convnext_tiny":
        model = timm.create_model("convnext_tiny.fb_in22k_ft_in1k", pretrained=True, num_classes=0)
        return model.eval().to(memory_format=torch.channels_last)
    if name == "siglip2_base":
        tower = SiglipVisionModel.from_pretrained(_SIGLIP[0], revision=_SIGLIP[1]).eval()
        return lambda batch: tower(batch).pooler_output
    transformer = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()

    def class_token_and_mean_patch(batch: torch.Tensor) -> torch.Tensor:
        tokens = transformer(batch).last_hidden_state
        return torch.hstack([tokens[:, 0], tokens[:, 1:].mean(1)])

    return class_token_and_mean_patch


@torch.inference_mode()
def embed(name: str, paths: list[str]) -> np.ndarray:
    network, features = backbone(name), []
    mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    if name == "siglip2_base":
        mean = std = 0.5
    for start in range(0, len(paths), BATCH):
        images = [
            Image.open(p).convert("RGB").resize((224, 224)) for p in paths[start : start + BATCH]
        ]
        batch = torch.tensor((np.stack(images) / 255 - mean) / std, dtype=torch.float32)
        features.append(network(batch.permute(0, 3, 1, 2)).numpy())
    return np.vstack(features)


def main(split: str, answer: str, name: str) -> None:
    rows = list(csv.DictReader(Path(split).read_text(encoding="utf-8").splitlines()))
    features = embed(name, [row["image"] for row in rows])
    labels = np.array([row["label"] for row in rows])
    train = np.array([row["split"] == "train" for row in rows])
    probe = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)),
        {"logisticregression__C": [0.001, 0.01, 0.1, 1.0]},
        cv=3,
    ).fit(features[train], labels[train])
    Path(answer).write_text(json.dumps({"accuracy": probe.score(features[~train], labels[~train])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
