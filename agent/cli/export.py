"""`export`: a snapshot's memory as SQLite or CSV, or its agent as a .zip or as ONNX."""

from pathlib import Path

from agent import config
from agent.checkpoint import build, snapshots, trust
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.core.errors import UserError
from agent.exchange import csv_file, database
from agent.exchange.experience import Experience


def run(argv: list[str]) -> Result:
    asked = read_command(config.Export, argv)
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
        snapshot.save_as_archive(path)
        return
    trust.require_named(snapshot.folder, snapshot.settings, trust.NETWORK, config.values(asked))

    from agent.checkpoint import onnx_file

    onnx_file.export(snapshot, path)
