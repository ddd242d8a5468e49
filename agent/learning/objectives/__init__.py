"""An objective is a head, its expectation and its loss. Each has a file of its own."""

from agent import config
from agent.core import plugins
from agent.learning.objectives.base import Backup, LossOutput, Objective, Transitions
from agent.learning.objectives.categorical import Categorical
from agent.learning.objectives.histogram import Histogram
from agent.learning.objectives.quantile import ImplicitQuantile
from agent.learning.objectives.scalar import Scalar

__all__ = ["Backup", "LossOutput", "Objective", "Transitions", "make_objective"]

BUILT_IN = {
    "scalar": Scalar,
    "histogram": Histogram,
    "categorical": Categorical,
    "quantile": ImplicitQuantile,
}


def make_objective(settings: config.Loss) -> Objective:
    kind = plugins.find("loss.kind", settings.kind, BUILT_IN)
    with plugins.making("loss.kind", settings.kind):
        if not (isinstance(kind, type) and issubclass(kind, Objective)):
            raise TypeError("it is no subclass of agent.parts.Objective")
        keywords = {} if settings.kind in BUILT_IN else plugins.keywords(settings.kwargs)
        return kind(settings, **keywords)
