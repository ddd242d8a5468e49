"""What a command gives back."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Result:
    fields: dict[str, Any]
    text: str
    as_json: bool
    status: int = 0
