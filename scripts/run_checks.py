"""Lint, import rules, types and tests, in .venv. Arguments go to pytest."""

import os
import subprocess
import sys

import make_venv

PARALLEL = ["--numprocesses", "auto", "--maxprocesses", "8", "--dist", "worksteal"]
CHECKS = [
    ["-m", "ruff", "check"],
    ["-m", "ruff", "format", "--check"],
    ["-c", "from importlinter.cli import lint_imports_command as run; run()", "--no-logo"],
    ["-m", "mypy", "--platform", "linux"],
    ["-m", "pytest", "-q", *PARALLEL, *sys.argv[1:]],
]

# The tests start many processes, which should compile torch's modules only once.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
make_venv.prepare("dev")
for check in CHECKS:
    if status := subprocess.run([str(make_venv.PYTHON), *check], cwd=make_venv.ROOT).returncode:
        sys.exit(status)
