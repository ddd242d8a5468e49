"""A run's settings as one ordered list of named layers. Each layer overrides those before it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agent.config import composition
from agent.config.keys import Values, validate
from agent.config.schema import Train


class Layer(NamedTuple):
    """Values from one place, such as a recipe or the command line."""

    name: str  # as a message calls it
    values: Values
    chosen: bool = False  # by the user, for this start
    interpolates: bool = False  # whether `${...}` in it refers to other keys


class Layers:
    """Layers merged in order, so that each value knows where it came from."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.origins = {key: layer for layer in layers for key in layer.values}
        self.values = {key: layer.values[key] for key, layer in self.origins.items()}
        self.chosen = {key for key, layer in self.origins.items() if layer.chosen}

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def settings(self) -> Train:
        from_files = {key for key, layer in self.origins.items() if layer.interpolates}
        sources = {key: layer.name for key, layer in self.origins.items() if layer.name}
        return validate(Train, composition.interpolate(self.values, from_files), sources)
