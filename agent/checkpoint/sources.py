"""What `memory.load=` or `demonstrations=` names, opened as a source of rows."""

from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from agent import config
from agent.checkpoint import build, snapshots
from agent.config.keys import Values
from agent.config.schema import NO_ENV
from agent.core import delimited, files
from agent.core.errors import UserError
from agent.envs.spec import EnvInfo
from agent.envs.view.data import View
from agent.exchange import csv_file, database, minari_dataset, recording
from agent.exchange.experience import Header, MemorySource, Source
from agent.exchange.own_memory import OwnMemorySource
from agent.memory import tables

KEYS = ("memory.load", "demonstrations")


class Origin(NamedTuple):
    """What kind of data a key names, and what that data says of itself."""

    kind: Literal["run", "database", "recording", "csv", "own memory", "minari"]
    address: str  # which means the same from any folder, and at any later time
    header: Header | None  # None if it holds observations, which suit any view

    @property
    def has_held_out_episodes(self) -> bool:
        """Whether a run with no env has already set some aside. Its weights may be built on."""
        return self.kind != "minari" and self.header is not None and self.header.env == NO_ENV

    @property
    def has_exact_colours(self) -> bool:
        """Minari's screens are often JPEG, and a user's own memory may hold resized frames."""
        return self.kind not in ("minari", "own memory")

    @property
    def view(self) -> View | None:
        return View.from_state(self.header.view) if self.header and self.header.view else None

    def keys_for(self, info: EnvInfo) -> Values:
        """Stored screens bring the way that they were made, since they cannot be made again."""
        if not info.has_screens or self.header is None or self.header.is_vector:
            return {}
        height, width = self.header.blank.shape
        rules = self.header.rules
        keys = {key: rules[key] for key in ("sticky", "game.max_pool", "game.view") if key in rules}
        if self.view:
            return keys | {"game.height": height // 3, "game.width": width}
        if info.kind == "image":
            return {"game.view": "resized"}
        sides = (
            {"game.height": height, "game.width": width}
            if info.kind == "atari" and info.takes_view
            else {}
        )
        return {"game.view": "resized"} | keys | sides


def file_named(key: str, text: str) -> Path | None:
    """None for a run or a snapshot."""
    path = files.user_path(text)
    if (path / "frames.zst").exists() or (
        path.is_file() and path.suffix.lower() in (*database.SUFFIXES, *delimited.SUFFIXES)
    ):
        return path
    if path.suffix and not path.is_dir():
        problem = "is not a .sqlite or .csv file" if path.exists() else "does not exist"
        raise UserError(f"{key}={text} {problem}. Name a run, snapshot, .sqlite or .csv.")
    return None


def origin(key: str, text: str) -> Origin:
    if text.startswith(minari_dataset.PREFIX):
        return Origin("minari", text, minari_dataset.Dataset(text).header)
    if not (path := file_named(key, text)):
        snapshot = snapshots.find(text, key, whole=True)
        return Origin("run", snapshot.address, build.header(snapshot.settings, snapshot.info))
    address = str(path.resolve())
    if path.is_dir() or tables.is_table(path):
        return Origin("own memory", address, None)
    if path.suffix.lower() in delimited.SUFFIXES:
        return Origin("csv", address, None)
    with closing(database.Database(path)) as opened:
        if recording.VERSION_KEY in opened.meta:
            return Origin("recording", address, None)
        return Origin("database", address, opened.header)


def open_source(key: str, origin: Origin, settings: config.Train, info: EnvInfo) -> Source:
    header = build.header(settings, info)
    spec = build.env_spec(settings, info)
    text = origin.address
    match origin.kind:
        case "minari":
            return minari_dataset.DatasetSource(text, header, info, spec)
        case "own memory":
            return OwnMemorySource(Path(text), header, info, spec)
        case "csv":
            return csv_file.CsvSource(Path(text), header)
        case "database":
            return database.DatabaseSource(Path(text), header)
        case "recording":
            return recording.RecordingSource(Path(text), header, spec)

    def read(snapshot: snapshots.Snapshot) -> Source:
        header.require_same(build.header(snapshot.settings, snapshot.info), text)
        return MemorySource(text, snapshot.experience())

    # A trainer may have pruned the snapshot since it was chosen, and then a newer one serves.
    pruned = snapshots.is_name(Path(text).name) and not Path(text).exists()
    return snapshots.read_whole(str(Path(text).parent) if pruned else text, key, read)
