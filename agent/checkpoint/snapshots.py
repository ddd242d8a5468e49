"""Snapshots on disk: saving them, opening the newest good one, and keeping only so many."""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from agent import config
from agent.checkpoint import archive, build, metrics, migrations
from agent.core import files
from agent.core.errors import DamagedError, UserError, require_extra, suggest
from agent.core.state import State, load_state, save_state
from agent.envs.spec import EnvInfo
from agent.exchange.experience import Experience, Header
from agent.memory import Replay

log = logging.getLogger(__name__)

KIND, FORMAT_VERSION = "snapshot", 4
WEIGHTS = "weights.safetensors"
STATE = "state.zst"
MEMORY = "memory"
VALIDATION = "validation"
DEMONSTRATIONS = "demonstrations"
BEST, AGES, RECORD = "best", "ages", "run.json"
HUB = "hf://"
RUNS = Path("checkpoints")
_NAME = re.compile(r"step-(\d{9,})")
_ATTEMPTS = 50  # to read a snapshot before its trainer prunes it
Result = TypeVar("Result")


def save(
    folder: Path,
    manifest: State,
    weights: bytes,
    state: State | None = None,
    experience: Experience | None = None,
) -> None:
    """Without `state` and `experience` it holds weights only: enough to play, not to resume."""
    manifest = {"kind": KIND} | manifest | {"format_version": FORMAT_VERSION}
    if experience:
        memory = experience.training
        sizes = {"size": len(memory), "capacity": memory.capacity, "bytes": memory.nbytes}
        manifest |= {"memory": sizes, "validation": len(experience.validation)}
    with files.sealed_folder(folder, manifest) as scratch:
        (scratch / WEIGHTS).write_bytes(weights)
        if state and experience:
            save_state(scratch / STATE, state)
            experience.training.save(scratch / MEMORY)
            experience.validation.save(scratch / VALIDATION)
            if experience.demonstrations:
                experience.demonstrations.save(scratch / DEMONSTRATIONS)


@dataclass
class Snapshot:
    """One saved moment of a run: its manifest and weights, and perhaps all that a resume needs."""

    folder: Path
    manifest: dict[str, Any]
    weights: bytes  # read at once, since a trainer may prune the folder

    @classmethod
    def open(cls, folder: Path, whole: bool = False) -> "Snapshot":
        """Check the weights, or with `whole` every file."""
        if folder.is_file():
            with archive.unpacked(folder, (files.MANIFEST, WEIGHTS)) as scratch:
                opened = cls.open(scratch)
            return cls(folder, opened.manifest, opened.weights)
        manifest = files.read_manifest(folder, KIND, FORMAT_VERSION, None if whole else [WEIGHTS])
        manifest = migrations.manifest(manifest)
        return cls(folder, manifest, migrations.weights((folder / WEIGHTS).read_bytes(), manifest))

    def save_weights(self, folder: Path, **changes: Any) -> None:
        """A copy with no memory. A field that `changes` gives as None is left out."""
        dropped = dict.fromkeys(("files", "checksum", "memory", "validation", "interim")) | changes
        kept = {
            name: value for name, value in (self.manifest | dropped).items() if value is not None
        }
        save(folder, kept, self.weights)

    @property
    def address(self) -> str:
        """A name that means this snapshot from any folder, and at any later time."""
        if self.folder.parent == files.shipped("checkpoints") / "pretrained":
            return f"pretrained/{self.folder.name}"
        return str(self.folder.resolve())

    @property
    def step(self) -> int:
        return int(self.manifest["step"])

    @cached_property
    def settings(self) -> config.Train:
        return config.validate(config.Train, self.manifest["config"])

    @property
    def overrides(self) -> dict[str, Any]:
        return self.manifest["given"]

    @property
    def values(self) -> dict[str, Any]:
        return config.values(self.settings)

    @cached_property
    def info(self) -> EnvInfo:
        try:
            info = EnvInfo.from_state(self.manifest["env_info"])
        except (ValueError, TypeError, KeyError) as error:
            raise DamagedError(f"{self.folder} has a damaged view or layout: {error}.") from None
        build.header(self.settings, info).check(str(self.folder))
        return info

    @property
    def run_folder(self) -> Path | None:
        """The folder around this snapshot, unless the snapshot was copied out of its run."""
        parent = self.folder.parent if self.folder.name else self.folder.resolve().parent
        return parent if read_record(parent).get("id") == self.manifest["run_id"] else None

    @property
    def history_folder(self) -> Path | None:
        """Where its log and its earlier ages are: in its run, or beside a shipped agent."""
        has_own = (self.folder / metrics.LINES).is_file() or (self.folder / AGES).is_dir()
        return self.folder if has_own else self.run_folder

    @property
    def continues_in(self) -> Path | None:
        """The run's folder, if this is that run's newest good snapshot."""
        home = self.run_folder
        for other in in_run(home) if home else []:
            if other.samefile(self.folder):
                return home
            try:
                Snapshot.open(other, whole=True)
            except DamagedError:
                continue
            break
        return None

    def require_state(self) -> None:
        if STATE not in self.manifest["files"]:
            raise UserError(
                f"{self.folder} holds weights only, with no memory. Name a run or one of its "
                "step-... folders, or start a new run from these weights with init=."
            )

    def state(self) -> State:
        self.require_state()
        return migrations.state(load_state(self.folder / STATE), self.manifest)

    def experience(self, frames: str | None = None) -> Experience:
        self.require_state()
        experience = Experience(
            build.header(self.settings, self.info),
            Replay.load(self.folder / MEMORY, frames or build.smallest_store(self.info)),
            Replay.load(self.folder / VALIDATION),
            Replay.load(self.folder / DEMONSTRATIONS) if self.settings.demonstrations else None,
        )
        for memory in experience.memories:
            self._check_fits(memory, experience.header)
            memory.soft_clip = self.settings.soft_clip  # a memory of version 2 lacks it
        return experience

    def _check_fits(self, memory: Replay, header: Header) -> None:
        if (memory.frame_shape, memory.dtype) != (header.blank.shape, header.blank.dtype):
            raise DamagedError(f"{self.folder} is damaged: its memory has other frames.")
        for env in range(memory.envs):
            actions = memory.column(env, memory.time_steps).action
            if len(wrong := actions[(actions < 0) | (actions >= len(header.actions))]):
                raise DamagedError(
                    f"{self.folder} is damaged: its memory holds the action {wrong[0]}, "
                    f"which is not from 0 to {len(header.actions) - 1}."
                )


def read_record(run: Path) -> dict[str, Any]:
    """A run's run.json; empty if there is none that can be read."""
    try:
        return migrations.run_record(dict(json.loads((run / RECORD).read_bytes())))
    except (OSError, ValueError, TypeError):
        return {}


def name_for(step: int) -> str:
    return f"step-{step:09d}"


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def in_run(run: Path) -> list[Path]:
    """A run's snapshot folders, newest first."""
    found = [path for path in run.glob("step-*") if is_name(path.name) and path.is_dir()]
    return sorted(found, key=step_of, reverse=True)


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def find(text: str, key: str, whole: bool = False) -> Snapshot:
    """Open what the user named: a run, a snapshot, a .zip, `latest` or a shipped agent."""
    folder = locate(text, key)
    for _ in range(_ATTEMPTS):
        before = in_run(folder)
        try:
            return _newest_good(folder, text, key, whole)
        except (DamagedError, FileNotFoundError):
            if in_run(folder) == before:
                raise
    return _newest_good(folder, text, key, whole)


def read_whole(text: str, key: str, read: Callable[[Snapshot], Result]) -> Result:
    """`read` of the checked snapshot, or of a newer one if its trainer prunes it meanwhile."""
    for _ in range(_ATTEMPTS):
        snapshot = find(text, key, whole=True)
        try:
            return read(snapshot)
        except (UserError, OSError):
            if snapshot.folder.exists():
                raise
    raise UserError(f"{key}={text}: its snapshots are pruned too fast. Raise snapshot.keep.")


def _newest_good(folder: Path, text: str, key: str, whole: bool) -> Snapshot:
    if folder.is_file():
        return Snapshot.open(folder)
    candidates = in_run(folder)
    if not candidates:
        if (folder / RECORD).exists():
            raise UserError(
                f"{key}={text}: the run {folder} has saved no snapshot. "
                "Name another run, or start this one again."
            )
        if not any((folder / name).exists() for name in (files.MANIFEST, WEIGHTS)):
            raise UserError(f"{key}={text} is neither a run nor a snapshot.")
        return Snapshot.open(folder, whole)
    for candidate in candidates[:-1]:
        try:
            return Snapshot.open(candidate, whole)
        except DamagedError as error:
            if not candidate.exists():
                raise
            log.warning("Warning: %s Trying the snapshot before it.", error)
    try:
        return Snapshot.open(candidates[-1], whole)
    except DamagedError as error:
        raise DamagedError(f"{error} No good snapshot is left in {folder}.") from None


def locate(text: str, key: str) -> Path:
    if text == "latest":
        return _latest_run(key)
    if text.startswith(HUB):
        return _from_hub(text, key)
    shipped = files.shipped("checkpoints") / "pretrained"
    agents = {f"pretrained/{path.name}".lower(): path for path in shipped.glob("*")}
    if (folder := files.user_path(text)).is_dir() or archive.is_archive(folder):
        return folder
    if folder.as_posix().lower() in agents:
        return agents[folder.as_posix().lower()]
    names = [f"pretrained/{path.name}" for path in agents.values()]
    names += [str(path.parent) for path in RUNS.glob(f"*/{RECORD}")]
    raise UserError(f"{key}={text}: there is no such folder or .zip.{suggest(text, names)}")


def _from_hub(text: str, key: str) -> Path:
    require_extra("hub", f"{key}={text}", "huggingface_hub")
    import huggingface_hub

    name, _, revision = text.removeprefix(HUB).rstrip("/").partition("@")
    try:
        wanted = [files.MANIFEST, WEIGHTS]
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision or None, allow_patterns=wanted
            )
        )
    except Exception as error:
        raise UserError(f"{key}={text} cannot be fetched: {' '.join(str(error).split())}") from None


def _latest_run(key: str) -> Path:
    """Even if it has no snapshot: an older run is not what the user means."""
    saved = [path.parent for path in RUNS.rglob(RECORD)]
    if not saved:
        raise UserError(
            f"{key}=latest: there is no run under ./{RUNS}. Train one, name a "
            "folder, or watch a shipped agent with eval checkpoint=pretrained/Pong"
        )
    return max(saved, key=_saved_at)


def _saved_at(run: Path) -> int:
    try:
        return max(path.stat().st_mtime_ns for path in [run / RECORD, *in_run(run)[:1]])
    except FileNotFoundError:  # its trainer is saving and pruning right now
        return run.stat().st_mtime_ns


def best_of(run: Path) -> Snapshot | None:
    """The weights with the run's highest score over whole episodes."""
    try:
        best = Snapshot.open(run / BEST)
    except DamagedError:
        return None
    return None if metrics.was_cut(best.manifest["evaluation"]) else best


def set_aside_after(run: Path, step: int) -> None:
    """Rename the damaged snapshots that a resume went back past. They are never deleted."""
    for folder in in_run(run):
        if step_of(folder) > step:
            names = (run / f"damaged-{folder.name}-{number}" for number in count(1))
            aside = files.rename(folder, next(name for name in names if not name.exists()))
            log.warning("The damaged snapshot is kept as %s.", aside)


def ages(run: Path) -> list[Path]:
    """The run's earlier weights, from the fewest steps to the most."""
    return sorted(path for path in (run / AGES).glob("*") if path.name.isdigit())


def prune(run: Path, keep: int) -> None:
    """Keep `keep` snapshots, and always the newest. Those that the clock asked for go first."""
    saved = in_run(run)
    asked_for = [folder for folder in saved if not _is_interim(folder)]
    interim = [folder for folder in saved if folder not in asked_for]
    for folder in [*asked_for, *interim][keep:]:
        if folder != saved[0]:
            files.remove_folder(folder)


def _is_interim(folder: Path) -> bool:
    try:
        return json.loads((folder / files.MANIFEST).read_bytes())["interim"] is True
    except (OSError, ValueError, KeyError, TypeError):
        return False
