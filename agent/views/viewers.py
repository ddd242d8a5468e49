"""Who watches an evaluation: a window, a video, or both, all shown the same picture."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from agent.core import files
from agent.core.errors import UserError
from agent.views.frame_info import NO_DISPLAY, FrameInfo, Show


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
    show: Show, watch: bool, video: Path | None, seconds: float | None, stop: Callable[[], bool]
) -> Iterator[Callable[[FrameInfo], bool]]:
    """Yield a viewer, which returns False once the user has closed the window."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from agent.views.picture import Picture
    from agent.views.video import Video
    from agent.views.window import Window

    picture = Picture(show)
    with ExitStack() as stack:
        window = stack.enter_context(closing(Window(picture, stop))) if watch else None
        recorder = None
        if video:
            scratch = stack.enter_context(files.whole_file(video))
            is_gif = video.suffix.lower() == ".gif"
            recorder = stack.enter_context(closing(Video(picture, scratch, is_gif, seconds)))

        def view(frame: FrameInfo) -> bool:
            picture.advance(frame)
            if recorder:
                recorder.record(frame)
            return window is None or window.present(frame)

        yield view
