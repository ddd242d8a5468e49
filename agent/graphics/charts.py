"""The look that all charts share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator


@contextmanager
def style(font_size: int = 11) -> Iterator[None]:
    with matplotlib.rc_context():
        matplotlib.rc("font", size=font_size)
        matplotlib.rc("pdf", fonttype=42)  # publishers refuse Type 3 fonts
        matplotlib.rc("text", parse_math=False, usetex=False)  # names are text, whatever they hold
        matplotlib.rc("axes", titlelocation="left", titleweight="bold", axisbelow=True, grid=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("grid", alpha=0.25)
        matplotlib.rc("legend", frameon=False)
        yield


def rendered(figure: Figure, suffix: str, dpi: int = 300) -> bytes:
    """The figure as a file that ends in `suffix`. Call it under `style`."""
    figure.savefig(file := io.BytesIO(), format=suffix[1:].lower(), dpi=dpi)
    return file.getvalue()


def label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set(title=title, xlabel=x, ylabel=y)
    if x == "agent steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10]))


def say_empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="grey")
    axes.set(xticks=[], yticks=[])
