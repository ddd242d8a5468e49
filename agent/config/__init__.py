"""Every key of every command. Keys go one way: words or keywords, composition, validation."""

from agent.config.commands import Eval, Export, Inspect, OpensAgent, Play, Reel, Report, Runs
from agent.config.fields import Command, Role
from agent.config.keys import check_key, defining, flatten, keys, validate, values, with_role
from agent.config.schema import Game, Loss, Network, Optimizer, Train

__all__ = [
    "Command",
    "Eval",
    "Export",
    "Game",
    "Inspect",
    "Loss",
    "Network",
    "OpensAgent",
    "Optimizer",
    "Play",
    "Reel",
    "Report",
    "Role",
    "Runs",
    "Train",
    "check_key",
    "defining",
    "flatten",
    "keys",
    "validate",
    "values",
    "with_role",
]
