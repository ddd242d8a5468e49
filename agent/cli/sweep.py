"""`train -m`: a sweep of runs."""

from agent.checkpoint import folder, metrics
from agent.cli.result import Result
from agent.core.shell import command_line
from agent.study import sweep
from agent.study.job import Job
from agent.training.signals import StopSignals


def show_config(argv: list[str]) -> Result:
    documents = [folder.as_yaml(job.settings) for job in sweep.plan_study(argv).jobs]
    return Result({}, "---\n".join(documents).rstrip(), as_json=False)


def run(argv: list[str]) -> Result:
    study = sweep.plan_study(argv)
    with StopSignals() as signals:
        sweep.run_study(study, signals)
    rows = [
        {
            "run": str(study.root / job.folder.name),
            "status": _status(job),
            "error": folder.failure(job.folder) or None,
        }
        for job in study.jobs
    ]
    lines = [f"{row['status']:11}{row['run']}  {row['error'] or ''}".rstrip() for row in rows]
    lines.append("Report:  " + command_line("report", f"runs={study.root}", "to=report.html"))
    broken = any(row["status"] in ("failed", "unfinished") for row in rows)
    fields = {"run": str(study.root), "jobs": rows}
    status = 1 if broken else 0
    return Result(fields, "\n".join(lines), study.as_json, signals.exit_status or status)


def _status(job: Job) -> str:
    if job.done:
        return "skipped"
    if folder.failure(job.folder):
        return "failed"
    return "finished" if metrics.ending(job.folder).get("finished") else "unfinished"
