"""`play record=`: a database of a person's steps, with each observation as it came."""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import zstandard

from agent.core import persistence, sqlite_file
from agent.core.errors import UserError
from agent.core.state import State, read_state, write_state
from agent.envs.emulator import TimeStep
from agent.envs.layout import Layout
from agent.envs.spec import EnvSpec
from agent.exchange import database, observed, schema
from agent.exchange.experience import Header, Source

VERSION_KEY, VERSION = "recording_version", 1
FRAME_SIDE = 84  # of the pictures in `states`, which are for people to look at
_LARGEST_STEP = 10**8
_OBSERVATIONS = "CREATE TABLE observations (id INTEGER PRIMARY KEY, content BLOB)"
# These keys only say how observations become frames and returns, or how a choice was carried out.
_FREE_TO_DIFFER = ("sticky", "observation.skip", "game.view", "game.max_pool", "game.life_loss")


def _with_binding_rules(header: Header) -> Header:
    rules = {key: value for key, value in header.rules.items() if key not in _FREE_TO_DIFFER}
    return replace(header, rules=rules, view=None)


def _require_known(opened: database.Database) -> None:
    if opened.meta[VERSION_KEY] != VERSION:
        raise UserError(f"{opened.path} is a recording of a newer format. Upgrade agent.")


class Recording:
    """Each step is committed before the next is played, so that a crash loses none."""

    def __init__(self, path: Path, header: Header, layout: Layout) -> None:
        self._layout = layout
        header = _with_binding_rules(
            replace(header, blank=layout.blank_frame(FRAME_SIDE, FRAME_SIDE))
        )
        sqlite_file.require_own_companions(path)
        is_new = not path.exists() or database.is_empty(path)
        if not is_new:
            with closing(database.Database(path)) as opened:
                if VERSION_KEY not in opened.meta:
                    raise UserError(f"record={path} is no recording of play. Choose another file.")
                _require_known(opened)
                header.require_same(opened.header, str(path))
        self._file = sqlite_file.Growing(path)
        with self._file.transaction() as connection:
            if is_new:
                schema.create(connection, header, {VERSION_KEY: VERSION})
                connection.execute(_OBSERVATIONS)
            newest = connection.execute("SELECT coalesce(max(game), 0) FROM states")
            (self._episode,) = newest.fetchone()

    def add(self, action: int | None, step: TimeStep, raw: State) -> None:
        """With no action, this is where the person took the controls."""
        first = action is None
        if first:
            self._episode += 1
        frame = self._layout.to_frame(
            persistence.restore(None, raw["observation"]), FRAME_SIDE, FRAME_SIDE, raw.get("mask")
        )
        write_state(content := io.BytesIO(), raw | {"ended": bool(step.terminal and step.over)})
        reward, terminal = (0, False) if first else (float(step.reward), bool(step.terminal))
        numbers = (
            self._episode,
            action,
            reward,
            float(step.score),
            int(step.lives),
            first,
            terminal,
        )
        with self._file.transaction() as connection:
            row = connection.execute(
                "INSERT INTO states (emulator, is_validation, game, action, reward, score, lives, "
                "first, terminal, frame) VALUES (0, 0, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*numbers, *schema.encode(frame[None])),
            ).lastrowid
            connection.execute("UPDATE states SET step = id WHERE id = ?", [row])
            packed = zstandard.compress(content.getvalue(), 1)
            connection.execute("INSERT OR REPLACE INTO observations VALUES (?, ?)", (row, packed))

    def close(self) -> None:
        self._file.close()


class RecordingSource(database.Database, Source):
    """The rows of a recording, made into frames as the run's own would be."""

    def __init__(self, path: Path, wanted: Header, spec: EnvSpec) -> None:
        super().__init__(path)
        self.name = str(path)
        self._wanted = wanted
        self._spec = spec
        try:
            _require_known(self)
            _with_binding_rules(wanted).require_same(
                replace(self.header, blank=wanted.blank), self.name
            )
        except UserError:
            self.close()
            raise

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        return observed.rows(
            self.name, () if validation else self._steps(), self._wanted, self._spec
        )

    def _steps(self) -> Iterator[observed.Seen]:
        last_id = last_lives = None
        for row_id, first, action, reward, terminal, score, lives, content in self.query(
            "SELECT id, first, action, reward, terminal, score, lives, content "
            "FROM states JOIN observations USING (id) ORDER BY id"
        ):
            try:
                with zstandard.open(io.BytesIO(content)) as stream:
                    raw = read_state(io.BytesIO(stream.read(_LARGEST_STEP)))
            except zstandard.ZstdError:
                raise ValueError(f"the observation of id {row_id} is damaged") from None
            broken = row_id - 1 != last_id
            if broken and last_id is not None:
                self.gaps += 1
            if last_lives is not None and lives < last_lives:
                terminal = self._spec.life_loss or raw["ended"]
            last_id, last_lives = row_id, lives
            observation = persistence.restore(None, raw["observation"])
            yield observed.Seen(
                observation,
                bool(first or broken),
                action or 0,
                reward,
                terminal,
                score,
                lives,
                raw.get("mask"),
                raw.get("earlier"),
            )
