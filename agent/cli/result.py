"""What a command gives back."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Result:
    """A command's outcome, as JSON fields and as text for people."""

    fields: dict[str, Any]
    text: str
    as_json: bool
    status: int = 0
