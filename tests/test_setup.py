"""What set-up asks pip for."""

import importlib
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from helpers import ROOT


@pytest.fixture
def set_up(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    make_venv = importlib.import_module("make_venv")
    monkeypatch.setattr(make_venv, "VENV", tmp_path)
    monkeypatch.setattr(make_venv.sys, "platform", "linux")

    def run(nvidia=False, own_torch=False, index_answers=True):
        installs, has_torch = [], [own_torch]

        def pretend(command, **_):
            if "install" in command:
                installs.append(" ".join(command))
                has_torch[0] |= "--index-url" in command and index_answers
            return subprocess.CompletedProcess(
                command, "'torch'" in command[-1] and not has_torch[0]
            )

        monkeypatch.setattr(make_venv.subprocess, "run", pretend)
        monkeypatch.setattr(make_venv.shutil, "which", lambda _: nvidia)
        make_venv.prepare()
        return ["whl/cpu" in each for each in installs], "\ntorch==" in Path(
            "constraints.txt"
        ).read_text()

    return run


def test_linux_without_nvidia_gets_the_cpu_build(set_up):
    assert set_up() == ([True, False], False)


def test_pypis_build_serves_where_that_index_is_out_of_reach(set_up):
    assert set_up(index_answers=False) == ([True, False], True)


def test_a_machine_with_nvidia_gets_pypis_build(set_up):
    assert set_up(nvidia=True) == ([False], True)


def test_a_users_own_build_is_left_alone(set_up):
    assert set_up(own_torch=True) == ([False], False)


@pytest.mark.parametrize(
    ("extra", "system", "mac", "cause"),
    [
        ("", "darwin", "13.6", "macOS 14"),
        ("retro", "win32", "", "WSL"),
        ("bench", "linux", "", "3.14"),
    ],
)
def test_set_up_says_first_where_there_is_no_wheel(set_up, monkeypatch, extra, system, mac, cause):
    make_venv = importlib.import_module("make_venv")
    monkeypatch.setattr(make_venv.sys, "platform", system)
    monkeypatch.setattr(make_venv.platform, "mac_ver", lambda: (mac, "", ""))
    monkeypatch.setattr(make_venv, "passes", lambda _, code: "< (3, 14)" not in code)
    monkeypatch.setattr(make_venv.subprocess, "run", lambda *_, **__: pytest.fail("pip was run"))
    with pytest.raises(SystemExit, match=cause):
        make_venv.prepare(extra)


def test_the_lower_bounds_have_what_is_used():
    """`jpeg_encoding=` came with Minari 0.5.4, and the command `hf` with huggingface_hub 0.34."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert "0.5.3" not in Requirement(extras["minari"][0]).specifier
    assert "0.33.5" not in Requirement(extras["hub"][0]).specifier
