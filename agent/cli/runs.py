"""`runs`: a table of the runs in a folder."""

from pathlib import Path
from typing import Any

from agent import config
from agent.checkpoint import folder, metrics, snapshots
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.core.errors import UserError
from agent.core.machine import format_bytes
from agent.graphics.tables import aligned


def run(argv: list[str]) -> Result:
    asked = read_command(config.Runs, argv)
    root = files.user_path(asked.runs)
    if not root.is_dir() and root != snapshots.RUNS:
        raise UserError(f"runs={root}: there is no such folder.")
    runs = [_describe(path) for path in folder.find_runs(root)]
    rows = [["run", "game", "recipe", "steps", "best score", "size", "status"]]
    for each in runs:
        best = "-" if each["best"] is None else f"{each['best']:,.1f}"
        if each["cut_short"]:
            best += f" ({each['cut_short']} at a limit)"
        names = [each["run"], each["env"] or "?", each["recipe"] or "?"]
        rows.append(
            [*names, f"{each['step']:,}", best, format_bytes(each["bytes"]), each["status"]]
        )
    text = aligned(rows) if runs else f"There is no run in {root}."
    return Result({"runs": runs}, text, asked.as_json)


def _describe(path: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {"run": str(path), "env": None, "recipe": None, "step": 0}
    fields |= {"best": None, "cut_short": 0, "bytes": files.folder_bytes(path)}
    try:
        settings, records = folder.latest_settings(path), list(metrics.read(path, warn=False))
        best = snapshots.best_of(path)
    except (UserError, OSError):
        return fields | {"status": "failed" if folder.failure(path) else "unreadable"}
    saved = [snapshots.step_of(each) for each in snapshots.in_run(path)[:1]]
    if best:
        evaluation = best.manifest["evaluation"]
        fields |= {"best": evaluation["mean"], "cut_short": evaluation["cut_short"]}
    if running := folder.in_use(path):
        saved += [each["step"] for each in records[-1:]]
    finished = records and records[-1].get("finished")
    status = "finished" if finished else "resumable" if saved else "no snapshot"
    fields |= {"env": settings.env, "recipe": settings.recipe, "step": max(saved, default=0)}
    return fields | {"status": "running" if running else status}
