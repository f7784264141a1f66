"""What `--accept` accepts of each run's test set, and how much of that is right.

python benchmarks/accept.py runs/elpv runs/clothing runs/grocery runs/coffee runs/screws
"""

import argparse
from pathlib import Path

from stackfold.errors import StackfoldError
from stackfold.migrations import readable_run
from stackfold.report.layout import table
from stackfold.settings.meta import MetaSettings
from stackfold.stacking.fitting import fit_stack
from stackfold.store.meta import MetaFiles
from stackfold.store.run import Run

TARGETS = (0.9, 0.95, 0.98, 0.99)


def outcome(files: MetaFiles, target: float) -> str:
    try:
        stack = fit_stack(files.out_of_fold(False), MetaSettings(accept=target)).stack
    except StackfoldError as error:
        print(error)
        return "refused"
    found = stack.predict(files.test_features(stack))
    hits = stack.task.hits(files.dataset.test.labels, found.labels)[~found.refer]
    return f"{1 - found.refer.mean():.0%}, {hits.mean():.1%} right"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    rows = [["", *map(str, TARGETS)]]
    for path in parser.parse_args().runs:
        run = readable_run(Run(path))
        files = MetaFiles(run, run.data.read())
        rows.append([path.name, *(outcome(files, target) for target in TARGETS)])
    print(table(rows))


if __name__ == "__main__":
    main()
