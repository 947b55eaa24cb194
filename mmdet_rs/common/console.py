"""Messages and progress bars. They go to standard error, so that standard output holds only results."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Markup is off because messages quote users' file and class names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    console.print(message)


def progress_bar(disable: bool = False) -> Progress:
    """A progress display with time left; use it as a context manager."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=disable,
        redirect_stdout=False,
    )
