"""Install stackfold into .venv, then run the demo or the tests. Needs only Python and pip.

    python scripts/bootstrap.py demo
    python scripts/bootstrap.py test

Further arguments go to `stackfold run` or to pytest.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": ("demo,app", ["stackfold", "run", "--depth", "head"]),
    "test": ("test", ["pytest"]),
}


def main() -> int | str | None:
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        return __doc__
    extras, command = TASKS[sys.argv[1]]
    if sys.platform == "linux" and shutil.which("nvidia-smi"):
        extras += ",gpu"  # There is a driver, so TensorFlow gets NVIDIA's libraries.
    # A first try leaves Python without pip where Debian's python3-venv is missing.
    if not (PYTHON.exists() and any(PYTHON.parent.glob("pip*"))):
        # As `python -m venv` does. Some builds of Python do not start from a copy.
        venv.create(ENVIRONMENT, symlinks=os.name != "nt", with_pip=True)
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", file=sys.stderr)
    for step in (["pip", "install", "--quiet", "-e", f".[{extras}]"], [*command, *sys.argv[2:]]):
        if status := subprocess.call([PYTHON, "-m", *step], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
