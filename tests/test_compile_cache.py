"""The cache of compiled loops never gives wrong code, and never stops a start."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agent.core import jit
from helpers import ROOT

LOOP = """
from agent.core.jit import compiled
from agent.loops.constants import ANSWER

@compiled
def loop(x):
    return ANSWER * x
"""
FULL_DISK = """
from numba.core.caching import IndexDataCacheFile
def fail(*_): raise OSError(28, "No space left on device")
IndexDataCacheFile._save_data = fail
"""


@pytest.fixture
def answer():
    """Sets a constant in another file, and gives what a new process computes from it."""
    shutil.copytree(ROOT / "agent/core", "agent/core", ignore=lambda *_: ["__pycache__"])
    Path("agent/__init__.py").touch()
    Path("agent/loops").mkdir()
    Path("agent/loops/loop.py").write_text(LOOP)

    def run(constant, before="", **variables):
        Path("agent/loops/constants.py").write_text(f"ANSWER = {constant}")
        code = f"{before}\nfrom agent.loops.loop import loop\n"
        code += "print(loop(1), loop(0.5), len(loop.stats.cache_hits))"
        env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
        return subprocess.check_output(
            [sys.executable, "-B", "-c", code], env=env, text=True
        ).split()

    return run


def test_loops_compile_where_nothing_can_be_cached():
    names = {}
    exec("def double(x): return 2 * x", names)  # with no file, there is no place for a cache
    assert jit.compiled(names["double"])(21) == 42


def test_an_upgrade_on_a_full_disk_never_runs_the_old_code(answer):
    assert answer(2) == ["2", "1.0", "0"]
    assert answer(4, FULL_DISK) == ["4", "2.0", "0"]
    assert answer(4) == ["4", "2.0", "0"]
    assert len(list(Path("agent/loops/__pycache__").iterdir())) == 1


def test_a_damaged_cache_is_a_miss_and_is_mended(answer):
    answer(2)
    one, other = sorted(Path().rglob("*.nbc"))
    one.write_bytes(other.read_bytes())  # as two processes may leave it
    assert answer(2) == ["2", "1.0", "1"]
    for pattern in ("*.nbc", "*.nbi"):
        for path in Path().rglob(pattern):
            path.write_bytes(b"")
        assert answer(2) == ["2", "1.0", "0"]
    assert answer(2) == ["2", "1.0", "2"]


def test_a_shared_cache_keeps_processors_apart(answer):
    other = "from llvmlite import binding as b\nf = b.get_host_cpu_features()\n"
    other += "f['avx512f'] = not f.get('avx512f')\nb.get_host_cpu_features = lambda: f"
    shared = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": "shared"}
    assert [answer(2, before, **shared)[2] for before in ("", other, "")] == ["0", "0", "2"]


def test_a_folder_that_cannot_be_written_is_passed_over(answer):
    Path("file").touch()
    Path("agent/loops/__pycache__").touch()
    places = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), "file/cache")
    assert answer(2, **places)[:2] == ["2", "1.0"]
