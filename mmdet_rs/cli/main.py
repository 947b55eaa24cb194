"""The ``mmdet-rs`` program. Commands import their work lazily, so that ``--help`` answers at once."""

import sys
from importlib import import_module

import typer

from ..common.console import say
from ..common.errors import UserError
from ..compat.stack import explained

app = typer.Typer(
    help="Find small objects in aerial and satellite images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

COMMANDS = "demo doctor models train eval predict inspect convert tile anchors heatmap export"
for name in COMMANDS.split():
    if not __import__("os").path.exists(__file__.replace("main.py", f"{name}.py")):
        continue
    app.command(name)(import_module(f"{__package__}.{name}").command)


def main() -> None:
    """Run the program, turning a user's mistake into one line and exit status 1."""
    try:
        with explained():
            app()
    except (UserError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
