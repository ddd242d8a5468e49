"""`report`: the runs of a study, side by side."""

from agent import config
from agent.cli.result import Result
from agent.config.overrides import read_command
from agent.core import files
from agent.graphics import report
from agent.study import statistics
from agent.study.summary import summarise


def run(argv: list[str]) -> Result:
    asked = read_command(config.Report, argv)
    path = files.output_path(asked.to, "to", (".html", ".csv")) if asked.to else None
    runs = files.user_path(asked.runs)
    summary = summarise(runs)
    text = report.text(summary)
    if path:
        is_csv = path.suffix.lower() == ".csv"
        files.write_text(
            path, report.table(summary) if is_csv else report.page(summary, runs.resolve().name)
        )
        text += f"\nWrote {path}"
    # Configurations are never pooled: the top level repeats the one with the most runs.
    main = next(iter(summary["configurations"]), {"games": {}, "overall": statistics.overall([])})
    return Result(
        {"games": main["games"], "overall": main["overall"], **summary}, text, asked.as_json
    )
