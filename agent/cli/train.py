"""`train`: one run, new or resumed."""

import logging

from agent import config
from agent.checkpoint import folder, snapshots, trust
from agent.cli import dispatch
from agent.cli.result import Result
from agent.config.overrides import from_argv
from agent.core.shell import command_line
from agent.planning.start import make_plan
from agent.study import job
from agent.training import launch
from agent.training.signals import StopSignals

log = logging.getLogger(__name__)


def show_config(argv: list[str]) -> Result:
    plan = make_plan(from_argv(config.Train, argv))
    for warning in plan.warnings:
        log.warning("Warning: %s", warning)
    fields = plan.settings.model_dump(by_alias=True)
    return Result(fields, folder.as_yaml(plan.settings).rstrip(), plan.settings.as_json)


def run(argv: list[str]) -> Result:
    keys = from_argv(config.Train, argv)
    with StopSignals() as signals:
        job.obey_sweep()
        done = launch.train(keys, [], signals, dispatch.started)
    settings = done._settings
    to_play = trust.words(settings, (*trust.ENVIRONMENT, *trust.NETWORK))
    to_resume = [*to_play, *trust.words(settings, trust.LEARNING)]
    if settings.callbacks:
        to_resume.append(f"callbacks=[{','.join(settings.callbacks)}]")
    if settings.cluster:
        to_resume.append(f"cluster={settings.cluster}")
    if not settings.has_env:
        to_play.append("env=YOUR_SIMULATOR")
    if done.finished and (settings.limit is None or done.step >= settings.limit):
        to_resume.append(f"{'updates' if settings.updates else 'steps'}={2 * done.step}")
    text = "\n".join(
        [
            f"{'Finished' if done.finished else 'Stopped'} at step {done.step:,} after "
            f"{done.updates:,} updates and {done.episodes:,} episodes. "
            f"Saved {done.folder / snapshots.name_for(done.step)}",
            "Watch it:   " + command_line("eval", f"checkpoint={done.folder}", *to_play),
            "Resume it:  " + command_line("train", f"resume={done.folder}", *to_resume),
        ]
    )
    if settings.as_json:
        log.info("%s", text)
    fields: dict[str, object] = {
        "run": str(done.folder),
        "step": done.step,
        "updates": done.updates,
        "episodes": done.episodes,
        "seconds": round(done.seconds, 2),
    }
    if not settings.has_env:
        fields["estimate"] = done.estimate
    return Result(fields, text, settings.as_json, signals.exit_status)
