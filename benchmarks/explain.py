"""How often an explanation's peak lies in a box of the predicted label, and what it costs.

    python benchmarks/explain.py RUN BOXES.csv [--images 100]

The boxes are a table as --marks takes it. Each label of a test image counts that has a box and is
predicted. The run's own report gives the same share, for fewer images.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from stackfold.data.marks import marks_on
from stackfold.inference.explain import Evidence, explain
from stackfold.inference.marks import judge_peaks
from stackfold.inference.predictor import Predictor
from stackfold.planning.marks import with_marks
from stackfold.planning.request import Request, config_for
from stackfold.store.run import Run

N_TIMED = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("boxes")
    parser.add_argument("--images", type=int, help="at most so many, drawn by their hashes")
    parser.add_argument("--time", action="store_true", help="also time one image")
    arguments = parser.parse_args()
    run = Run(arguments.run)
    request = Request(config_for(run, [{"marks": arguments.boxes}]))
    inventory = with_marks(run.data.read(), run, request, None)
    dataset, files, predictor = inventory.dataset(), inventory.image_files(), Predictor(run.model)

    boxes = defaultdict(lambda: defaultdict(list))
    for mark, (_, label) in marks_on(dataset.test, dataset, inventory.marks).items():
        boxes[mark.digest][label].append(mark.box)
    digests, found = sorted(boxes)[: arguments.images], []
    for digest in digests:
        image = predictor.decode(files[digest])
        evidence = Evidence(predictor, image)
        outputs = {name: explained.output for name, explained in evidence.passes.items()}
        answer = predictor.stack.predict(predictor.examine([image], outputs)).labels
        named = {k: b for k, b in boxes[digest].items() if dataset.task.column(answer, k)[0] == 1}
        found += judge_peaks(evidence, named, None)
    share, by_chance = np.mean(found, axis=0)
    print(f"In a box: {share:.0%} of {len(found)} labels on {len(digests)} images.")
    print(f"A random point: {by_chance:.0%}.")

    jobs = {
        "predict": lambda path: predictor.predict([path]),
        "explain": lambda path: next(explain(predictor, [path])),
        "explain, and draw the PNG": lambda path: next(explain(predictor, [path])).as_png(),
    }
    for name, job in jobs.items() if arguments.time else ():
        job(files[digests[0]])
        started = time.process_time()
        for digest in digests[:N_TIMED]:
            job(files[digest])
        print(f"{name}: {1000 * (time.process_time() - started) / N_TIMED:.0f} CPU ms")


if __name__ == "__main__":
    main()
