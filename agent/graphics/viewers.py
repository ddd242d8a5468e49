"""Who watches an evaluation: a window, a video, or both, all shown the same picture."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agent.core.errors import UserError
from agent.graphics.frame_info import NO_DISPLAY, FrameInfo, Show

if TYPE_CHECKING:
    from agent.graphics.picture import Picture


def _on_desktop() -> bool:
    if sys.platform in ("darwin", "win32"):
        return "SSH_CONNECTION" not in os.environ
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def wants_window(watch: bool | None, quiet: bool) -> bool:
    if watch is None:
        return _on_desktop() and not quiet
    if watch and not (_on_desktop() or os.environ.get("SDL_VIDEODRIVER")):
        raise UserError(NO_DISPLAY)
    return watch


@contextmanager
def gather(
    show: Show,
    watch: bool,
    video: Path | None = None,
    seconds: float | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> Iterator[tuple[Callable[[FrameInfo], bool], "Picture"]]:
    """Yield a viewer, which returns False once the user has closed the window, and its picture."""
    from agent.graphics.picture import Picture
    from agent.graphics.window import Window

    picture = Picture(show)
    with ExitStack() as stack:
        if not (watch or _on_desktop() or "SDL_VIDEODRIVER" in os.environ):
            # An environment that draws with pygame would look for a display, and print an error.
            os.environ["SDL_VIDEODRIVER"] = "dummy"
            stack.callback(os.environ.pop, "SDL_VIDEODRIVER")
        window = stack.enter_context(closing(Window(picture, stop))) if watch else None
        recorder = None
        if video:
            from agent.graphics.video import recording

            recorder = stack.enter_context(recording(video, show.screens_per_second, seconds))

        def view(frame: FrameInfo) -> bool:
            picture.advance(frame)
            for screen in frame.renders:
                if recorder and recorder.wants_next():
                    recorder.write(picture.draw(screen))
            return window is None or window.present(frame)

        yield view, picture
