"""`inspect`: what a snapshot or a database holds."""

from contextlib import closing
from pathlib import Path
from typing import Any

from agent import config
from agent.checkpoint import metrics, snapshots
from agent.checkpoint.snapshots import Snapshot
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files, stamps
from agent.core.errors import UserError
from agent.core.machine import format_bytes
from agent.exchange import database
from agent.graphics.tables import aligned


def run(argv: list[str]) -> Result:
    asked = read_command(config.Inspect, argv)
    plot = files.output_path(asked.plot, "plot", (".png", ".svg", ".pdf")) if asked.plot else None
    if plot and plot.exists() and not (asked.overwrite or stamps.is_stamped(plot)):
        raise stamps.refusal(plot)
    path = files.user_path(asked.checkpoint)
    if path.is_file() and path.suffix.lower() in database.SUFFIXES:
        if plot:
            raise UserError("plot= needs a run or a snapshot, not a database.")
        with closing(database.Database(path)) as opened:
            fields = opened.summary()
    else:
        fields = snapshots.read_whole(asked.checkpoint, "checkpoint", lambda s: _describe(s, plot))
    flat = config.flatten(fields)
    return Result(
        fields, aligned([[key, _show(key, value)] for key, value in flat.items()]), asked.as_json
    )


def _describe(snapshot: Snapshot, plot: Path | None) -> dict[str, Any]:
    if plot:
        _plot(snapshot, plot)
    manifest, settings = snapshot.manifest, snapshot.settings
    fields = {"snapshot": str(snapshot.folder), "recipe": settings.recipe, "seed": settings.seed}
    names = ("format_version", "env", "step", "updates", "episodes", "seconds", "validation")
    fields |= {
        name: manifest[name] for name in (*names, "evaluation", "launch") if name in manifest
    }
    if memory := manifest.get("memory"):
        memory = memory | {"disk_bytes": files.folder_bytes(snapshot.folder / snapshots.MEMORY)}
    return fields | {"memory": memory}


def _show(key: str, value: object) -> str:
    if isinstance(value, int):
        return format_bytes(value) if key.endswith("bytes") else f"{value:,}"
    return "none" if value is None else str(value)


def _plot(snapshot: Snapshot, path: Path) -> None:
    from agent.graphics import plot

    home = snapshot.history_folder
    lines = [line for line in metrics.read(home) if line["step"] <= snapshot.step] if home else []
    memory = snapshot.experience().training if "memory" in snapshot.manifest else None
    if not (lines or memory):
        raise UserError(
            f"{snapshot.folder} holds weights alone, so there is nothing to plot. Name a run."
        )
    title = f"{snapshot.info.name}, recipe {snapshot.settings.recipe}, step {snapshot.step:,}"
    plot.draw(path, title, lines, memory, snapshot.info)
