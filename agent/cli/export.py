"""`export`: a snapshot's memory as SQLite or CSV, or its agent as a .zip or as ONNX."""

import os
from pathlib import Path

from agent import config
from agent.checkpoint import archive, build, sharing, snapshots, trust
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.core.waiting import waiting
from agent.exchange import csv_file, database, minari_dataset, minari_export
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
        snapshot, experience = snapshots.read_whole(
            asked.checkpoint, "checkpoint", lambda each: (each, each.experience())
        )
        spec = build.env_spec(snapshot.settings, snapshot.info)
        rows = minari_export.export(experience, snapshot.info, spec, asked.to, asked.overwrite)
        return Result(
            {"rows": rows, "to": asked.to}, f"Wrote {rows:,} rows to {asked.to}", asked.as_json
        )
    path = files.output_path(asked.to, "to", (*database.SUFFIXES, ".csv", ".zip", ".onnx"))
    files.require_free([path], asked.overwrite)
    if path.suffix.lower() in (".zip", ".onnx"):
        text = f"Wrote the agent to {path}"
        if withheld := _export_agent(asked, path):
            text += f"\nIt holds no path or credential. Its receiver gives: {' '.join(withheld)}"
        return Result({"to": str(path)}, text, asked.as_json)
    as_csv = path.suffix.lower() == ".csv"

    def read(snapshot: snapshots.Snapshot) -> Experience:
        if as_csv:
            csv_file.require_vectors(build.header(snapshot.settings, snapshot.info))
        return snapshot.experience()

    experience = snapshots.read_whole(asked.checkpoint, "checkpoint", read)
    rows = (csv_file if as_csv else database).export(experience, path)
    return Result({"rows": rows, "to": str(path)}, f"Wrote {rows:,} rows to {path}", asked.as_json)


def _export_agent(asked: config.Export, path: Path) -> list[str]:
    """Returns the keys that its receiver must give."""
    snapshot = snapshots.find(asked.checkpoint, "checkpoint")
    if path.suffix.lower() == ".zip":
        with archive.packing(path) as scratch:
            return sharing.as_words(sharing.save(snapshot, scratch))
    sharing.supply(snapshot, config.values(asked), sharing.NETWORK)
    trust.require_named(snapshot.folder, snapshot.settings, trust.NETWORK, config.values(asked))

    from agent.checkpoint import onnx_file

    onnx_file.export(snapshot, path)
    return []
