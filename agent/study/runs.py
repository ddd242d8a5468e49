"""The finished runs in a study's folder, as the report reads them."""

import json
from dataclasses import dataclass
from pathlib import Path

from agent import config
from agent.checkpoint import folder, metrics, migrations, snapshots
from agent.core import files
from agent.core.errors import UserError
from agent.core.state import State
from agent.envs import names
from agent.graphics.report_fields import LeftOut

_JOBS, _JOBS_VERSION = ".hydra/jobs.json", 1


class _LeftOutError(Exception):
    pass


@dataclass
class Run:
    """A finished run's settings and evaluations."""

    name: str
    settings: config.Train
    evaluation: metrics.Record  # the last
    curve: list[list[float]]  # the step, minutes and score of each evaluation
    end: metrics.Record
    history: list[State]  # what resumes changed
    chosen: list[str]  # the keys that the user gave

    def chose(self, key: str) -> bool:
        return key in self.chosen


def note_jobs(root: Path, jobs: list[str]) -> None:
    """List a sweep's jobs, so that a report can name those that never began."""
    record = {"format_version": _JOBS_VERSION, "jobs": sorted({*_noted_jobs(root), *jobs})}
    files.write_text(root / _JOBS, json.dumps(record, indent=1) + "\n")


def _noted_jobs(root: Path) -> list[str]:
    try:
        return list(map(str, json.loads((root / _JOBS).read_bytes())["jobs"]))
    except (OSError, ValueError, KeyError, TypeError):
        return []


def read_all(root: Path) -> tuple[list[Run], list[LeftOut]]:
    if not (paths := folder.find_runs(root)):
        raise UserError(f"runs={root}: there is no run in that folder.")
    runs: list[Run] = []
    left_out: list[LeftOut] = []
    spellings: dict[str, str] = {}  # from each game's name to the first that was met for it
    for path in paths:
        name = str(path.relative_to(root)) if path != root else str(path)
        try:
            runs.append(run := _read(path, name))
        except _LeftOutError as reason:
            left_out.append({"run": name, "reason": str(reason)})
            continue
        if (game := run.settings.env) not in spellings:
            same = (each for each in spellings.values() if _is_same_game(each, game))
            spellings[game] = next(same, game)
        run.settings.env = spellings[game]
    for sweep in sorted({root, *(path.parent for path in paths if path != root)}):
        for job in sorted({sweep / name for name in _noted_jobs(sweep)} - set(paths)):
            if job.parent == sweep:
                left_out.append({"run": str(job.relative_to(root)), "reason": "not started"})
    return runs, left_out


def _is_same_game(one: str, other: str) -> bool:
    return "<" not in one + other and names.same_game(one, other)


def _read(path: Path, name: str) -> Run:
    if failure := folder.failure(path):
        raise _LeftOutError(f"failed: {failure}")
    try:
        settings = folder.latest_settings(path)
        records = list(metrics.read(path, every_episode=False))
        evaluations = [each for each in records if each["kind"] == "eval"]
        end = records[-1] if records else {"step": 0}
        if not end.get("finished"):
            raise _LeftOutError(f"unfinished, at step {end['step']:,}")
        if not settings.has_env:
            estimates = [f"{each['agent']:.4g}" for each in records if each["kind"] == "estimate"]
            estimate = f"is {estimates[-1]}" if estimates else "is missing"
            raise _LeftOutError(f"it has no env, and so no score. Its estimate {estimate}")
        if not evaluations or evaluations[-1]["step"] != end["step"]:
            raise _LeftOutError("not evaluated at its end: it ran with eval.every=0")
        if settings.limit is not None and end["step"] >= settings.limit + settings.envs:
            raise _LeftOutError(f"trained past its limit, to step {end['step']:,}")
        curve = {e["step"]: [e["step"], e.get("seconds", 0) / 60, e["mean"]] for e in evaluations}
        protocol = migrations.applied_protocol(evaluations[-1]["protocol"], settings.env)
        record = snapshots.read_record(path)
        return Run(
            name,
            settings,
            evaluations[-1] | {"protocol": protocol},
            list(curve.values()),
            end,
            record.get("history", []),
            record["chosen"] if record else list(folder.read_config(path)),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _LeftOutError(f"unreadable: {' '.join(str(error).split())}") from None
