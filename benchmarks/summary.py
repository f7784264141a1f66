"""Print the table of `compare.py`'s results, and plot accuracy against time.

    python benchmarks/summary.py results/elpv results/clothing --plot docs/accuracy-per-minute.png

Accuracy is averaged over the sets. Time is that of the first set.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from stackfold.settings.presets import preset_names


def plot(points: dict[str, tuple[float, float]], textbook: float | None, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, (seconds, accuracy) in points.items():
        colour = "#1f5fa8" if name in preset_names() else "#777777"
        axes.scatter(seconds / 60, 100 * accuracy, color=colour)
        axes.annotate(
            name, (seconds / 60, 100 * accuracy), (6, -3), textcoords="offset points", color=colour
        )
    if textbook:
        axes.axvline(textbook / 60, color="#777777", linestyle=":")
        note = "textbook recipe\n(extrapolated) "
        axes.text(textbook / 60, 0.05, note, ha="right", transform=axes.get_xaxis_transform())
    axes.set(xscale="log", xlabel="minutes", ylabel="mean test accuracy, %")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    results = [
        {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
        for folder in arguments.sets
    ]
    print("| |", " | ".join(folder.name for folder in arguments.sets), "| mean | seconds |")
    print("|---" * (len(results) + 3) + "|")
    points = {}
    for name, first in sorted(results[0].items(), key=lambda item: item[1]["seconds"]):
        scores = [result.get(name, {}).get("accuracy") for result in results]
        scores.append(None if None in scores else mean(scores))
        if scores[-1] is not None:
            points[name] = first["seconds"], scores[-1]
        cells = ["" if score is None else f"{100 * score:.1f}" for score in scores]
        mark = " (extrapolated)" if first.get("extrapolated") else ""
        print(f"| {name} | {' | '.join(cells)} | {first['seconds']:,.0f}{mark} |")
    if arguments.plot:
        plot(points, results[0].get("textbook", {}).get("seconds"), arguments.plot)


if __name__ == "__main__":
    main()
