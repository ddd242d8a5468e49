"""`report`: the runs of a study, side by side."""

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.study.report import Report


def run(argv: list[str]) -> Result:
    report = Report(asked := read_command(config.Report, argv))
    text = f"{report}\nWrote {asked.to}" if asked.to else str(report)
    return Result(report.fields(), text, asked.as_json)
