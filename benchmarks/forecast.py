"""Compares the time that a run says it expects with the time that it then takes.

    python benchmarks/forecast.py --data photos/ --preset fast --run results/photos

The options go to `stackfold run`. Its messages pass through to standard error.
"""

import re
import subprocess
import sys
import time

UNITS = {"s": 1, "min": 60, "hours": 3600}


def main() -> int:
    started = announced = time.monotonic()
    expected = 0.0
    command = [sys.executable, "-m", "stackfold", "run", *sys.argv[1:]]
    with subprocess.Popen(command, stdout=sys.stderr, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            print(f"{time.monotonic() - started:6.1f} {line}", end="", file=sys.stderr)
            if match := re.match(r"Expected time: about ([\d.]+) (\w+)", line):
                announced, expected = time.monotonic(), float(match[1]) * UNITS[match[2]]
    ended = time.monotonic()
    print(
        f"expected {expected:.0f} s, took {ended - announced:.0f} s, {ended - started:.0f} s in all"
    )
    return run.returncode


if __name__ == "__main__":
    raise SystemExit(main())
