"""`export`: a snapshot's memory as SQLite or CSV, or its agent as a .zip or as ONNX."""

import os
from pathlib import Path

from agent import config
from agent.checkpoint import archive, build, snapshots, trust
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.core.errors import UserError
from agent.core.waiting import waiting
from agent.exchange import csv_file, database, minari_dataset
from agent.exchange.experience import Experience
from agent.training.signals import StopSignals


def run(argv: list[str]) -> Result:
    asked = read_command(config.Export, argv)
    if not (asked.to.endswith(("/", os.sep)) or files.user_path(asked.to).is_dir()):
        with waiting("Exporting"):
            return _export(asked)
    from agent.showing import model_card

    with StopSignals() as signals:
        scores = model_card.export(asked, signals)
    text = f"Wrote the agent, with a mean score of {scores.mean:,.2f}, to {asked.to}"
    return Result({"to": asked.to, "mean": scores.mean}, text, asked.as_json)


def _export(asked: config.Export) -> Result:
    if asked.to.startswith(minari_dataset.PREFIX):
        experience = snapshots.read_whole(asked.checkpoint, "checkpoint", lambda s: s.experience())
        rows = minari_dataset.export(experience, asked.to, asked.overwrite)
        return Result(
            {"rows": rows, "to": asked.to}, f"Wrote {rows:,} rows to {asked.to}", asked.as_json
        )
    path = files.output_path(asked.to, "to", (*database.SUFFIXES, ".csv", ".zip", ".onnx"))
    if path.exists() and not asked.overwrite:
        raise UserError(f"{path} exists. Choose another name, or add overwrite=true.")
    if path.suffix.lower() in (".zip", ".onnx"):
        _export_agent(asked, path)
        return Result({"to": str(path)}, f"Wrote the agent to {path}", asked.as_json)
    as_csv = path.suffix.lower() == ".csv"

    def read(snapshot: snapshots.Snapshot) -> Experience:
        if as_csv:
            csv_file.require_vectors(build.header(snapshot.settings, snapshot.info))
        return snapshot.experience()

    experience = snapshots.read_whole(asked.checkpoint, "checkpoint", read)
    rows = (csv_file if as_csv else database).export(experience, path)
    return Result({"rows": rows, "to": str(path)}, f"Wrote {rows:,} rows to {path}", asked.as_json)


def _export_agent(asked: config.Export, path: Path) -> None:
    snapshot = snapshots.find(asked.checkpoint, "checkpoint")
    if path.suffix.lower() == ".zip":
        with archive.packing(path) as scratch:
            snapshot.save_to_share(scratch)
        return
    trust.require_named(snapshot.folder, snapshot.settings, trust.NETWORK, config.values(asked))

    from agent.checkpoint import onnx_file

    onnx_file.export(snapshot, path)
