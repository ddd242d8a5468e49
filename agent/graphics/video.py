"""H.264 and GIF files, encoded frame by frame so that RAM stays flat."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import IO, Any

import av
import cv2
import numpy as np
import pygame
from PIL import Image

from agent.core import files

_GIF_RATE = 20  # GIF counts in hundredths of a second, and browsers slow down short delays
_SPARE_COLOURS = list(product((0, 64, 128, 192, 255), repeat=3))
_FRAMES_IN_FLIGHT = 8


@contextmanager
def recording(path: Path, screen_rate: int, seconds: float | None) -> Iterator["Video"]:
    # FFmpeg gets an open file, since it would take a name with a colon for a URL.
    with files.whole_file(path) as scratch, scratch.open("w+b") as file:
        is_gif = path.suffix.lower() == ".gif"
        with closing(Video(file, is_gif, screen_rate, seconds)) as video:
            yield video


class Video:
    """An .mp4 or .gif file that is written picture by picture."""

    def __init__(
        self, file: IO[bytes], is_gif: bool, screen_rate: int, seconds: float | None
    ) -> None:
        self._is_gif = is_gif
        self._screen_rate = screen_rate
        self._seconds = seconds
        self._rate = min(_GIF_RATE, screen_rate) if is_gif else screen_rate
        self._file: Any = av.open(file, "w", format="gif" if is_gif else "mp4")
        self._stream: Any = None
        self._palette: Image.Image | None = None
        self._screens = self._frames = 0
        self._encoder = ThreadPoolExecutor(1)  # so that the game goes on meanwhile
        self._in_flight: deque[Future[None]] = deque()

    def wants_next(self) -> bool:
        """Call it once for each screen, and `write` that screen if it says so."""
        now = Fraction(self._screens, self._screen_rate)
        self._screens += 1
        return now * self._rate >= self._frames and now < (self._seconds or np.inf)

    def write(self, canvas: pygame.Surface) -> None:
        if self._stream is None:
            self._stream = self._add_stream(*canvas.get_size())
        pixels = (
            np.asarray(canvas.get_view("2")).T.view(np.uint8).reshape(canvas.get_height(), -1, 4)
        )
        converted = cv2.cvtColor(
            pixels, cv2.COLOR_BGRA2RGB if self._is_gif else cv2.COLOR_BGRA2YUV_I420
        )
        self._in_flight.append(self._encoder.submit(self._encode, converted, self._frames))
        self._frames += 1
        if len(self._in_flight) > _FRAMES_IN_FLIGHT:
            self._in_flight.popleft().result()

    def close(self) -> None:
        self._encoder.shutdown()
        with self._file:
            for each in self._in_flight:
                each.result()
            if self._stream is not None:
                self._file.mux(self._stream.encode(None))

    def _encode(self, pixels: np.ndarray, number: int) -> None:
        if self._is_gif:
            frame = self._indexed(Image.fromarray(pixels))
        else:
            frame = av.VideoFrame.from_numpy_buffer(pixels, format="yuv420p")
        frame.pts = number
        self._file.mux(self._stream.encode(frame))

    def _add_stream(self, width: int, height: int) -> Any:
        stream = self._file.add_stream("gif" if self._is_gif else "libx264", rate=self._rate)
        stream.width = width
        stream.height = height
        stream.pix_fmt = "pal8" if self._is_gif else "yuv420p"
        stream.options = {} if self._is_gif else {"preset": "ultrafast", "crf": "23"}
        return stream

    def _indexed(self, image: Image.Image) -> av.VideoFrame:
        # One palette for the whole file lets the encoder store only what changed.
        if self._palette is None:
            own = 256 - len(_SPARE_COLOURS)
            self._palette = image.quantize(own, Image.Quantize.MAXCOVERAGE)
            colours = (self._palette.getpalette() or [])[: 3 * own]
            colours += np.ravel(_SPARE_COLOURS).tolist()
            self._palette.putpalette(colours + [0] * (768 - len(colours)))
        indices = np.asarray(image.quantize(palette=self._palette, dither=Image.Dither.NONE))
        rgb = np.array(self._palette.getpalette(), np.uint8).reshape(256, 3)
        argb = np.column_stack([np.full(256, 255, np.uint8), rgb])
        return av.VideoFrame.from_ndarray((indices, argb), format="pal8")  # type: ignore[arg-type]
