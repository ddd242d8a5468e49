"""What `agent.report` returns, and the files that it writes."""

from pathlib import Path
from types import SimpleNamespace

from matplotlib.figure import Figure

from agent import config
from agent.core import delimited, files, privacy, stamps
from agent.core.errors import UserError
from agent.core.waiting import waiting
from agent.graphics import charts, paper_tables, report, report_figure
from agent.graphics.report_fields import Configuration
from agent.study import statistics
from agent.study.summary import summarise

_FIGURES = (".pdf", ".svg", ".png")


def _is_our_report(path: Path) -> bool:
    if path.suffix.lower() != ".csv":
        return stamps.is_stamped(path)
    # A CSV file has no place for a checksum, so it is known by its columns and their contents.
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return report.is_spreadsheet(file)


def _runs_in(configuration: Configuration) -> int:
    return sum(entry["runs"] for entry in configuration["games"].values())


class Report(SimpleNamespace):
    """Its attributes are `report`'s JSON fields."""

    def __init__(self, asked: config.Report) -> None:
        path = (
            files.output_path(asked.to, "to", (".html", *_FIGURES, ".tex", ".md", ".csv"))
            if asked.to
            else None
        )
        if path and path.exists() and not (asked.overwrite or _is_our_report(path)):
            raise stamps.refusal(path)
        runs = files.user_path(asked.runs)
        with waiting("Reading the runs"):
            self._study = summarise(runs, asked.baseline, asked.labels)
            self._title = privacy.without_private(runs.resolve().name)
        self._kind = asked.figure
        # Configurations are never pooled: the top level repeats the one with the most runs.
        main = max(self._study["configurations"], key=_runs_in, default=None)
        games, overall = (main["games"], main["overall"]) if main else ({}, statistics.overall({}))
        super().__init__(games=games, overall=overall, **self._study)
        if path:
            with waiting("Drawing"):
                self._write(path)

    def fields(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def figure(self, kind: str | None = None) -> Figure:
        """`curves`, `aggregates`, `profile` or `efficiency`. By default, the one of `figure=`."""
        asked = config.validate(config.Report, {"figure": kind or self._kind})
        return report_figure.draw(self._study, asked.figure)

    def __repr__(self) -> str:
        return report.text(self._study)

    def _repr_html_(self) -> str:
        return report.page(self._study, self._title)

    def _write(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix == ".html":
            stamps.write(path, self._repr_html_().encode())
        elif suffix == ".csv":
            delimited.write(path, report.spreadsheet(self._study))
        elif not self.configurations:
            raise UserError(f"No run can be shown in {path}. Without to=, the report says why.")
        elif suffix in _FIGURES:
            with charts.style(report_figure.FONT_SIZE):
                stamps.write(path, charts.rendered(self.figure(), suffix))
        else:
            write = paper_tables.as_latex if suffix == ".tex" else paper_tables.as_markdown
            stamps.write(path, write(self._study).encode())
