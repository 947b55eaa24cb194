"""The ``mmdet-rs`` program. Commands import their work lazily, so that ``--help`` answers at once."""

import atexit
import gc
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
    app.command(name)(import_module(f"{__package__}.{name}").command)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would report its objects as leaks.
        gc.freeze()


def main() -> None:
    """Run the program, turning a user's mistake into one line and exit status 1."""
    # Importing torch and mmdet makes a million lasting objects. Collecting among them, then and at exit, takes seconds.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    try:
        with explained():
            app()
    except (UserError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
