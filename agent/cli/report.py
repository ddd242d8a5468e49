"""`report`: the runs of a study, side by side."""

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.study.report import Report


def run(argv: list[str]) -> Result:
    report = Report(asked := read_command(config.Report, argv))
    return Result(
        report.fields(), f"{report}" + f"\nWrote {asked.to}" * bool(asked.to), asked.as_json
    )
