import io
from itertools import product
from pathlib import Path

import pytest

from agent.core import files
from agent.core.state import read_state

FIELDS = {"kind": "box", "format_version": 1}


def seal(folder, text):
    with files.sealed_folder(folder, FIELDS) as scratch:
        (scratch / "note").write_text(text)


def test_any_flipped_bit_of_a_manifest_is_noticed(tmp_path):
    seal(tmp_path / "box", "hello")
    path = tmp_path / "box/manifest.json"
    whole = path.read_bytes()
    for at, bit in product(range(len(whole)), range(8)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            files.read_manifest(tmp_path / "box", "box", 1)


def test_replacing_obeys_windows_rules_and_survives_a_kill_between_renames(tmp_path, monkeypatch):
    box, rename = tmp_path / "box", Path.replace

    def strict(source, target):
        assert not target.is_dir()
        if source.name.endswith(".partial") and (source / "note").read_text() == "killed":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", strict)
    seal(box, "first")
    seal(box, "second")
    with pytest.raises(KeyboardInterrupt):
        seal(box, "killed")
    files.restore_replaced(box)
    assert (box / "note").read_text() == "second"


def test_a_state_cannot_hold_python_objects():
    with pytest.raises(TypeError):
        read_state(io.BytesIO(b'{"$array": "O", "shape": [1]}\n12345678'))
