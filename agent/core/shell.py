"""Commands for the user to copy, spelt for their shell."""

import os
import re
import shlex
import sys
from pathlib import Path


def quote(word: str) -> str:
    if os.name != "nt":
        return shlex.quote(word)
    # cmd.exe keeps single quotes. Double ones serve it and PowerShell alike.
    plain = re.fullmatch(r"[\w=.:/\\+-]+", word)
    return word if plain else '"{}"'.format(word.replace('"', '""'))


def program() -> str:
    if script := os.environ.get("AGENT_PROGRAM"):
        return quote(script)
    return "agent" if Path(sys.argv[0]).stem == "agent" else "python -m agent"


def command_line(*words: str) -> str:
    return " ".join([program(), *map(quote, words)])
