"""A prioritized replay memory that stores each frame once. It needs neither torch nor Hydra."""

from agent.memory.batch import Batch
from agent.memory.rank import Rank
from agent.memory.recorder import Recorder
from agent.memory.replay import Replay
from agent.memory.samplers import Proportional, Uniform
from agent.memory.sumtree import SumTree
from agent.memory.tables import read_table, write_table

__all__ = [
    "Batch",
    "Proportional",
    "Rank",
    "Recorder",
    "Replay",
    "SumTree",
    "Uniform",
    "read_table",
    "write_table",
]
