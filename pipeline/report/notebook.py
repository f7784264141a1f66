"""What a notebook shows of a fitted model."""

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path

from ..evaluation.results import Scores
from .verdict import wording


@dataclass(frozen=True, repr=False)
class ReportPage:
    """A run's report. A notebook shows it in place, and `save` writes it to a file."""

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 45rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def verdict_html(heading: str, scores: Scores) -> str:
    said = wording(scores)
    steps = "".join(f"<li>{escape(step)}</li>" for step in said.steps)
    return (
        f"<div><code>{escape(heading)}</code><p><b>{escape(said.score)}</b></p>"
        f"<p>{escape(said.accepted)} {escape(said.trust)}</p><ol>{steps}</ol></div>"
    )
