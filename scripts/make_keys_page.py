"""Write docs/keys.md from the schema."""

from pathlib import Path

from agent import config
from agent.cli.help import COMMANDS
from agent.config import reference

PAGE = Path(__file__).parent.parent / "docs" / "keys.md"
HEAD = """\
# Keys

<!-- Written by scripts/make_keys_page.py. Edit agent/config/ instead. -->

A [recipe](recipes.md) gives the keys of `train` their values, and `train env=GAME --cfg job` prints
them. Keys marked † cannot change in a resume. A key that has
no effect under the chosen settings gets a warning.
"""


def main() -> None:
    commands = {name: getattr(config, name.title()) for name in COMMANDS if name != "games"}
    tables = [f"## {name}\n\n{reference.as_markdown(keys)}\n" for name, keys in commands.items()]
    PAGE.write_text("\n".join([HEAD, *tables]), encoding="utf-8")


if __name__ == "__main__":
    main()
