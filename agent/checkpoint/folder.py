"""A run's folder: its name, its lock, its configuration and the record of how it was started."""

import json
import os
import platform
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import yaml

from agent import config
from agent.checkpoint import metrics, migrations, snapshots
from agent.config.keys import Values
from agent.config.yaml_files import read_yaml
from agent.core import files, shell
from agent.core.errors import UserError

CONFIG, FAILURE = "config.yaml", "failure.txt"
_LOCK = ".lock"
_RUNS_FOLDERS = (snapshots.BEST, snapshots.AGES, metrics.BOARD)
_PACKAGES = ("agent", "torch", "numpy", "numba", "ale-py", "gymnasium", "opencv-python-headless")


def named(text: str | None) -> Path | None:
    """The folder that `run=` names."""
    if not text:
        return None
    path = files.user_path(text)
    if str(path) in ("latest", "null"):
        raise UserError(f"run={text}: that word has a meaning of its own. Choose another name.")
    for place in (path, *path.parents):
        is_in_run = (place.parent / snapshots.RECORD).exists()
        if snapshots.is_name(place.name) or (is_in_run and place.name in _RUNS_FOLDERS):
            raise UserError(
                f"run={text}: {place.name} is the name of a run's own folder. Choose another name."
            )
    return path


def holds_run(folder: Path) -> bool:
    names = (CONFIG, snapshots.RECORD, metrics.LINES, files.MANIFEST, *_RUNS_FOLDERS)
    return any((folder / name).exists() for name in names) or bool(snapshots.in_run(folder))


def defining_keys(folder: Path) -> dict[str, Any]:
    """The keys that the run was first started with, less limits and the like."""
    return config.defining(snapshots.read_record(folder).get("given", {}))


def in_use(folder: Path) -> bool:
    try:
        if (folder / _LOCK).is_file() and not (folder / _LOCK).is_symlink():
            filelock.FileLock(folder / _LOCK, blocking=False).acquire().lock.release()
    except filelock.Timeout:
        return True
    except OSError:  # another user's folder, or a read-only one
        pass
    return False


class _Dumper(yaml.SafeDumper):
    """It quotes text such as 1e3, which Hydra's reader would take for a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), list("-+0123456789.")
)


def as_yaml(settings: config.Train) -> str:
    return yaml.dump(settings.model_dump(by_alias=True), Dumper=_Dumper, sort_keys=False)


def read_config(folder: Path) -> Values:
    """What config.yaml says now."""
    overrides = snapshots.read_record(folder).get("given", {})
    return migrations.config_values(read_yaml(folder / CONFIG), overrides)


def latest_settings(folder: Path) -> config.Train:
    """The configuration of the run's latest start, whatever was edited since."""
    written = snapshots.read_record(folder).get("config")
    return config.validate(config.Train, written or read_config(folder))


def find_runs(root: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if {metrics.LINES, snapshots.RECORD, FAILURE} & set(names):
            found.append(Path(parent))
    return found


def failure(folder: Path) -> str:
    """Why a sweep's job last failed; empty if it did not."""
    note = folder / FAILURE
    return note.read_text("utf-8", "replace").strip() if note.exists() else ""


@contextmanager
def claim(wanted: Path | None, settings: config.Train) -> Iterator[Path]:
    """Create and lock the run's folder. A start that is refused leaves nothing behind."""
    parent = wanted or snapshots.RUNS
    created = [path for path in (parent, *parent.parents) if not path.exists()]
    files.make_folder(parent, "run")
    folder = wanted or _new_folder(settings)
    ours = wanted is None or folder in created
    # Everything else is replaced by renaming, which follows no link.
    files.require_own(folder, (_LOCK, metrics.LINES, metrics.BOARD, snapshots.AGES))
    # An operating-system lock, so that it goes with the process, however that ends.
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0.5)  # `in_use` holds it for a moment
    except filelock.Timeout:
        raise UserError(f"{folder} is in use by another trainer. Stop that one first.") from None
    try:
        yield folder
    finally:
        lock.release()
        if not holds_run(folder):
            (folder / _LOCK).unlink(missing_ok=True)
            for path in [folder, *created] if ours else []:
                with suppress(OSError):
                    path.rmdir()


def _new_folder(settings: config.Train) -> Path:
    game = re.sub(r"[^\w-]+", "-", settings.env)
    stem = f"{game}-{settings.recipe}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in count(1):
        with suppress(FileExistsError):
            folder = snapshots.RUNS / (stem if number == 1 else f"{stem}-{number}")
            folder.mkdir()
            break
    return folder


def identity(folder: Path) -> str:
    """What ties snapshots and a database to their run."""
    return snapshots.read_record(folder).get("id") or uuid.uuid4().hex


def record_start(
    folder: Path,
    settings: config.Train,
    facts: dict[str, Any],
    step: int,
    device: str,
    threads: int,
) -> dict[str, Any]:
    """Write run.json with these `facts`, and config.yaml. Returns the record of this start."""
    launch = {
        "command": shell.command_line(*sys.argv[1:]),
        "step": step,
        "device": device,
        "threads": threads,
        "versions": {"python": platform.python_version()} | _versions(),
    }
    earlier = snapshots.read_record(folder)
    if earlier or {path.name for path in folder.iterdir()} <= {FAILURE, _LOCK}:
        (folder / FAILURE).unlink(missing_ok=True)  # in any other folder it is not a sweep's
    record: dict[str, Any] = {"launches": [], **facts} | earlier
    record |= {"format_version": 3, "folder": str(folder.resolve())}
    record |= {name: facts[name] for name in ("history", "chosen")}
    record.pop("diverged", None)
    record |= {"launches": [*record["launches"], launch], "config": config.values(settings)}
    # Without the old file, a kill between the two writes cannot make it pass for an edit.
    (folder / CONFIG).unlink(missing_ok=True)
    files.write_text(folder / snapshots.RECORD, json.dumps(record, indent=1) + "\n")
    files.write_text(folder / CONFIG, as_yaml(settings))
    files.restore_replaced(folder / snapshots.BEST)
    for parent in (folder, folder / snapshots.AGES):
        files.remove_partial_folders(parent)
    return launch


def take_over_history(folder: Path, source: snapshots.Snapshot) -> None:
    """A branch gets the log, the best weights and the ages that its run had at the snapshot."""
    if not (origin := source.run_folder):
        return
    if (log := origin / metrics.LINES).is_file() and not log.is_symlink():
        shutil.copyfile(log, folder / metrics.LINES)
    for path in [origin / snapshots.BEST, *snapshots.ages(origin)]:
        with suppress(UserError):
            if (earlier := snapshots.Snapshot.open(path)).step <= source.step:
                earlier.save_weights(folder / path.relative_to(origin), run_id=identity(folder))


def record_divergence(folder: Path) -> None:
    """So that a resume goes back to its snapshot's settings, which did not diverge."""
    record = snapshots.read_record(folder) | {"diverged": True}
    files.write_text(folder / snapshots.RECORD, json.dumps(record, indent=1) + "\n")


def _versions() -> dict[str, str]:
    found = {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
