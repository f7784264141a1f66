"""Images a second through each whole network, from files, here and on PyTorch.

python benchmarks/trunks.py FOLDER_OF_IMAGES --torch-python PYTHON
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

N_IMAGES = 64


def rate(embed: Callable[[list[Path]], object], paths: list[Path]) -> float:
    embed(paths[:8])
    started = time.perf_counter()
    embed(paths)
    return len(paths) / (time.perf_counter() - started)


def on_pytorch(names: list[str], paths: list[Path]) -> list[float]:
    from peers import probe

    return [
        rate(lambda p, n=network: probe.embed(n, p), paths)
        for network in map(probe.backbone, names)
    ]


def here(name: str, paths: list[Path]) -> float:
    import numpy as np

    from stackfold import backbones
    from stackfold.data.images.decode import load_pixels
    from stackfold.members import device, weights
    from stackfold.settings.schema import PRETRAINED, Member
    from stackfold.utils.threads import in_threads

    cpu, spec = device.start("cpu"), backbones.get(name)
    from stackfold.members.network import Network

    network = Network(spec, Member(name=name, backbone=name, depth="head"), cpu)
    network.initialise(weights.locate(spec, PRETRAINED), seed=0)

    def embed(paths: list[Path]) -> object:
        return network.run_trunk(
            np.stack(list(in_threads(lambda p: load_pixels(p, (224, 224)), paths)))
        )

    return rate(embed, paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--as-peer", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.iterdir())[:N_IMAGES]
    if arguments.as_peer:
        print(*on_pytorch(arguments.as_peer, paths))
        return

    from stackfold import backbones

    names = list(backbones.registry())
    peer = [arguments.torch_python, __file__, arguments.folder, "--as-peer", *names]
    theirs = [float(word) for word in subprocess.check_output(peer).split()]
    ours = [here(name, paths) for name in names]
    totals = [1 / sum(1 / value for value in rates) for rates in (ours, theirs)]
    for name, a, b in [*zip(names, ours, theirs, strict=True), ("all five in turn", *totals)]:
        print(f"| {name} | {a:.1f} | {b:.1f} | {a / b:.2f} |")


if __name__ == "__main__":
    main()
