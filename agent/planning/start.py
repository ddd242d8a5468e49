"""Whether the keys ask for a new run or for a resume, and its plan. Nothing is written here."""

import os

from agent import config
from agent.checkpoint import folder, metrics, snapshots
from agent.config import composition
from agent.config.keys import Values
from agent.config.layers import Layer
from agent.config.overrides import GROUPS
from agent.core import files
from agent.core.errors import UserError
from agent.planning.new_run import plan_new_run
from agent.planning.plan import Asked, Plan, recipe_layer, typed
from agent.planning.resume import plan_resume


def make_plan(keys: Values) -> Plan:
    groups = {name: keys[name] for name in GROUPS if name in keys}
    overrides = typed({name: value for name, value in keys.items() if name not in groups})
    if overrides.get("steps") is not None and overrides.get("updates"):
        raise UserError("updates= learns from memory.load with no play, so it takes no steps=.")
    # Groups are spelt out, so that they tell runs apart like any other keys.
    overrides = composition.group_values(groups, overrides.get("config_dir")) | overrides
    base, recipe = recipe_layer(overrides)
    own = {name: value for name, value in overrides.items() if name != "recipe"}
    asked = Asked(overrides, base, [recipe, Layer("", own, chosen=True)])
    if overrides.get("resume"):
        return plan_resume(_branch_under_way(overrides) or overrides["resume"], asked)
    home = folder.named(overrides.get("run") or recipe.values.get("run"))
    if home is None or not folder.holds_run(home):
        return plan_new_run(asked)
    # The same command again, as from a cluster's requeue, takes up a run that is not finished.
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    same = folder.defining_keys(home) == config.defining(overrides)
    if not same or (metrics.reached_limit(home) and not requeued):
        raise UserError(
            f"{home} already holds a run. Go on with resume={home}, or choose another run= folder."
        )
    return plan_resume(str(home), asked) if snapshots.in_run(home) else plan_new_run(asked)


def _branch_under_way(overrides: Values) -> str | None:
    """`run`, if this same `resume=` branched it off before and it is not finished."""
    branch = files.user_path(overrides.get("run") or "")
    if snapshots.read_record(branch).get("given", {}).get("resume") != overrides["resume"]:
        return None
    under_way = snapshots.in_run(branch) and not metrics.reached_limit(branch)
    return overrides.get("run") if under_way else None
