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
from transformers import Dinov2Model

BATCH = 8
_TIMM_NAMES = {
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "densenet121": "densenet121.ra_in1k",
    "inceptionresnetv2": "inception_resnet_v2.tf_in1k",
    "convnext_tiny": "convnext_tiny.fb_in22k_ft_in1k",
}


def backbone(name: str) -> Callable[[torch.Tensor], torch.Tensor]:
    if name in _TIMM_NAMES:
        model = timm.create_model(_TIMM_NAMES[name], pretrained=True, num_classes=0)
        return model.eval().to(memory_format=torch.channels_last)
    transformer = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()

    def class_token_and_mean_patch(batch: torch.Tensor) -> torch.Tensor:
        tokens = transformer(batch).last_hidden_state
        return torch.hstack([tokens[:, 0], tokens[:, 1:].mean(1)])

    return class_token_and_mean_patch


@torch.inference_mode()
def embed(network: Callable[[torch.Tensor], torch.Tensor], paths: list[str]) -> np.ndarray:
    features = []
    for start in range(0, len(paths), BATCH):
        images = [
            Image.open(p).convert("RGB").resize((224, 224)) for p in paths[start : start + BATCH]
        ]
        scaled = np.stack(images) / 255 - timm.data.IMAGENET_DEFAULT_MEAN
        batch = torch.tensor(scaled / timm.data.IMAGENET_DEFAULT_STD, dtype=torch.float32)
        features.append(network(batch.permute(0, 3, 1, 2)).numpy())
    return np.vstack(features)


def main(split: str, answer: str, name: str) -> None:
    rows = list(csv.DictReader(Path(split).read_text(encoding="utf-8").splitlines()))
    features = embed(backbone(name), [row["image"] for row in rows])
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
