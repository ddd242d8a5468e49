"""Makes .venv from the pinned versions if it is missing, stale or broken. Usage: [EXTRA]

It runs on whatever Python 3 the shell finds, and looks for one that has wheels.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV, PINS = ROOT / ".venv", ROOT / "scripts" / "constraints.txt"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSIONS = ("3.13", "3.12", "3.11", "3.14")
# torch and ale-py have no wheels for other versions, for Intel Macs or for Windows on ARM.
HAS_WHEELS = f"""
import platform, sys, sysconfig
assert "%d.%d" % sys.version_info[:2] in {VERSIONS} and sys.maxsize > 2**32
assert (sys.platform, platform.machine()) != ("darwin", "x86_64")
assert sysconfig.get_platform() != "win-arm64"
"""
FINDS = "from importlib.util import find_spec; assert all(map(find_spec, {}))"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
CUDA_HINT = (
    "This machine has an NVIDIA driver, but this PyTorch has no CUDA. For a CUDA build, take the "
    f"command from pytorch.org/get-started and run it as: {PYTHON} -m pip install --force-reinstall"
    " torch --index-url ... Set-up leaves that build in place."
)


def passes(python: list[str], code: str) -> bool:
    try:
        return not subprocess.run([*python, "-I", "-c", code], capture_output=True).returncode
    except OSError:
        return False


def choose_python() -> list[str]:
    candidates = [[sys.executable], *([f"python{version}"] for version in VERSIONS)]
    candidates += [["py", f"-{version}"] for version in VERSIONS]
    for python in [[os.environ["PYTHON"]]] if os.environ.get("PYTHON") else candidates:
        if passes(python, HAS_WHEELS):
            return python
    sys.exit(
        "A 64-bit Python from 3.11 to 3.14 is needed, on Linux, on Windows for x86 or on Apple "
        "silicon. Install one, or set PYTHON to its path."
    )


def run(*command: object) -> None:
    if subprocess.run([str(word) for word in command], stdout=sys.stderr).returncode:
        sys.exit("Set-up failed, for the reason above. Run the command again once that is mended.")


def make_venv(python: list[str]) -> None:
    if passes(python, "import ensurepip"):
        run(*python, "-m", "venv", "--clear", VENV)
    else:  # as on Colab and Debian
        run(*python, "-m", "venv", "--clear", "--without-pip", VENV)
        run(*python, "-m", "pip", "--python", PYTHON, "install", "-q", "pip")


def pins(has_torch: bool) -> list[str]:
    """A PyTorch that is there already may be the user's own build."""
    unpinned = ["torch=="] if has_torch else []
    if "0" < platform.mac_ver()[0] < "15":  # the pinned release has no wheel for it
        unpinned.append("opencv-python-headless==")
    return [pin for pin in PINS.read_text().splitlines() if not pin.startswith(tuple(unpinned))]


def install_cpu_torch() -> None:
    """PyPI's build for Linux brings 3 GB of CUDA packages. It serves only if this fails."""
    pin = next(pin for pin in pins(has_torch=False) if pin.startswith("torch=="))
    command = [str(PYTHON), "-m", "pip", "install", "-q", "--no-compile", "--no-deps", pin]
    subprocess.run(
        [*command, "--index-url", CPU_INDEX, "--retries", "1", "--timeout", "15"],
        capture_output=True,
    )


def require_wheels(extra: str, python: list[str]) -> None:
    """Say so at once where pip would go on to need a compiler."""
    if "0" < platform.mac_ver()[0] < "14":
        sys.exit("macOS 14 or later is needed: PyAV has no ready-made package for this one.")
    if extra == "retro" and sys.platform == "win32":
        sys.exit("stable-retro has no ready-made package for Windows. Use console games under WSL.")
    if extra == "bench" and not passes(python, "import sys; assert sys.version_info < (3, 14)"):
        sys.exit(
            "cpprb has no ready-made package for Python 3.14. For bench, delete .venv and set "
            "PYTHON to an earlier one."
        )


def prepare(extra: str = "") -> None:
    stamps = [VENV / f".installed-{name}" for name in ("base", extra or "base")]
    inputs = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes() + PINS.read_bytes()
    wanted, python = hashlib.sha256(inputs).hexdigest().encode(), [str(PYTHON)]
    needed = ["agent", "torch", "ale_py"]
    if not passes(python, HAS_WHEELS + FINDS.format(["pip"])):
        require_wheels(extra, base := choose_python())
        make_venv(base)
    elif (
        stamps[1].exists()
        and stamps[1].read_bytes() == wanted
        and passes(python, FINDS.format(needed))
    ):
        return
    else:
        require_wheels(extra, python)
    print(f"Installing into {VENV}. This takes a few minutes, once.", file=sys.stderr)
    # Compiling every module takes longer than installing it. Python caches those that it imports.
    bytecode = "--compile" if os.environ.get("PYTHONDONTWRITEBYTECODE") else "--no-compile"
    project = f"{ROOT}[{extra}]" if extra else ROOT
    has_torch = FINDS.format(["torch"])
    if sys.platform == "linux" and not (shutil.which("nvidia-smi") or passes(python, has_torch)):
        install_cpu_torch()
    (chosen := VENV / "constraints.txt").write_text("\n".join(pins(passes(python, has_torch))))
    run(
        PYTHON,
        "-m",
        "pip",
        "install",
        "-q",
        bytecode,
        "--constraint",
        chosen,
        "--editable",
        project,
    )
    for stamp in stamps:
        stamp.write_bytes(wanted)
    if shutil.which("nvidia-smi") and not passes(python, "import torch; assert torch.version.cuda"):
        print(CUDA_HINT, file=sys.stderr)


if __name__ == "__main__":
    prepare(*sys.argv[1:2])
