"""AutoGluon MultiModal, `medium_quality`, with ten minutes: `multimodal.py SPLIT ANSWER`."""

import json
import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def main(split: str, answer: str) -> None:
    rows = pd.read_csv(split, dtype=str, keep_default_na=False)
    train, test = (rows[rows.split == side][["image", "label"]] for side in ("train", "test"))
    predictor = MultiModalPredictor(
        label="label", problem_type="classification", path=str(Path(answer).with_name("model"))
    )
    predictor.fit(train, presets="medium_quality", time_limit=600)
    accuracy = (predictor.predict(test[["image"]]) == test.label).mean()
    Path(answer).write_text(json.dumps({"accuracy": float(accuracy)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
