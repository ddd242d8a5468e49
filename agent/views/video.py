"""H.264 and GIF files, encoded frame by frame so that RAM stays flat."""

from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any

import av
import numpy as np
import pygame
from PIL import Image

from agent.views.frame_info import FrameInfo
from agent.views.picture import Picture

_GIF_RATE = 20  # GIF counts in hundredths of a second, and browsers slow down short delays
_SPARE_COLOURS = list(product((0, 64, 128, 192, 255), repeat=3))


class Video:
    def __init__(self, picture: Picture, path: Path, is_gif: bool, seconds: float | None) -> None:
        self._picture, self._is_gif, self._seconds = picture, is_gif, seconds
        self._screen_rate = picture.show.screens_per_second
        self._rate = min(_GIF_RATE, self._screen_rate) if is_gif else self._screen_rate
        options = {} if is_gif else {"movflags": "+faststart"}  # plays while it downloads
        self._file = av.open(str(path), "w", format="gif" if is_gif else "mp4", options=options)
        self._stream: Any = None
        self._palette: Image.Image | None = None
        self._screens = self._frames = 0

    def record(self, info: FrameInfo) -> None:
        for screen in info.screens:
            now = Fraction(self._screens, self._screen_rate)
            self._screens += 1
            if now * self._rate >= self._frames and now < (self._seconds or np.inf):
                self._write(self._picture.draw(screen))

    def close(self) -> None:
        if self._stream is not None:
            self._file.mux(self._stream.encode(None))
        self._file.close()

    def _write(self, canvas: pygame.Surface) -> None:
        if self._stream is None:
            self._stream = self._add_stream(*canvas.get_size())
        pixels = pygame.image.tobytes(canvas, "RGBX")
        if self._is_gif:
            frame = self._indexed(Image.frombytes("RGB", canvas.get_size(), pixels, "raw", "RGBX"))
        else:
            array = np.frombuffer(pixels, np.uint8).reshape(canvas.get_height(), -1, 4)
            frame = av.VideoFrame.from_ndarray(array, format="rgba")
        frame.pts = self._frames
        self._frames += 1
        self._file.mux(self._stream.encode(frame))

    def _add_stream(self, width: int, height: int) -> Any:
        stream: Any = self._file.add_stream("gif" if self._is_gif else "libx264", rate=self._rate)
        stream.width, stream.height = width, height
        stream.pix_fmt = "pal8" if self._is_gif else "yuv420p"
        stream.options = {} if self._is_gif else {"preset": "veryfast", "crf": "20"}
        return stream

    def _indexed(self, image: Image.Image) -> av.VideoFrame:
        # One palette for the whole file lets the encoder store only what changed.
        if self._palette is None:
            self._palette = image.quantize(256 - len(_SPARE_COLOURS), Image.Quantize.MAXCOVERAGE)
            colours = [*(self._palette.getpalette() or []), *np.ravel(_SPARE_COLOURS).tolist()]
            self._palette.putpalette(colours + [0] * (768 - len(colours)))
        indices = np.asarray(image.quantize(palette=self._palette, dither=Image.Dither.NONE))
        rgb = np.array(self._palette.getpalette(), np.uint8).reshape(256, 3)
        argb = np.column_stack([np.full(256, 255, np.uint8), rgb])
        return av.VideoFrame.from_ndarray((indices, argb), format="pal8")  # type: ignore[arg-type]
