"""Lint, import rules, types and tests, in .venv. Arguments go to pytest."""

import os
import subprocess
import sys
import tempfile

import make_venv

LINTERS = [
    ["-m", "ruff", "check"],
    ["-m", "ruff", "format", "--check"],
    ["-c", "from importlinter.cli import lint_imports_command as run; run()", "--no-logo"],
    ["-m", "mypy", "--platform", "linux"],
]
# This compiles most loops, once, while the linters run. Each test process would do it otherwise.
WARM_UP = ["-m", "agent", "train", "env=Breakout", "envs=1", "cores=1", "warmup=500", "steps=600"]
WORKERS = min((os.cpu_count() or 1) + 1, 8)  # one more than the cores, since some tests wait
TESTS = ["-m", "pytest", "-q", "--numprocesses", str(WORKERS), "--dist", "worksteal", *sys.argv[1:]]


def check(arguments: list[str]) -> None:
    if status := subprocess.run([str(make_venv.PYTHON), *arguments], cwd=make_venv.ROOT).returncode:
        sys.exit(status)


# The tests start many processes, which should compile torch's modules only once.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
make_venv.prepare("dev")
with tempfile.TemporaryDirectory() as scratch:
    command = [str(make_venv.PYTHON), *WARM_UP, "eval.every=0"]
    with subprocess.Popen(
        command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        for linter in LINTERS:
            check(linter)
check(TESTS)
