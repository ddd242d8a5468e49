"""The colours, text and scaling that windows and videos share."""

import functools

import numpy as np
import pygame
import pygame.freetype
from matplotlib import get_data_path

Colour = tuple[int, int, int]
BACK = (17, 19, 26)
CARD = (32, 36, 48)
MUTED = (150, 158, 178)
TEXT = (236, 239, 246)
BAR, CHOSEN, HEAT = (84, 110, 165), (255, 196, 61), (0, 229, 255)


@functools.cache
def _font() -> pygame.freetype.Font:
    pygame.freetype.init()
    pygame.register_quit(_font.cache_clear)  # some environments quit pygame as they close
    # Matplotlib's, so that the picture looks the same on every machine.
    return pygame.freetype.Font(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf")


@functools.lru_cache(maxsize=4096)
def _rendered(text: str, size: int, colour: Colour) -> tuple[pygame.Surface, pygame.Rect]:
    return _font().render(text, colour, size=size)


def write(
    area: pygame.Surface,
    text: str,
    baseline: tuple[int, int],
    size: int,
    colour: Colour,
    right: bool = False,
) -> None:
    image, box = _rendered(text, size, colour)
    x, y = baseline
    if right:
        x -= box.right + 1
    area.blit(image, (x + box.x, y - box.y))


def short(value: float) -> str:
    decimals = 2 if abs(value) < 100 else 1 if abs(value) < 1000 else 0
    return f"{value:.{decimals}f}" if abs(value) < 1e5 else f"{value:.0e}"


def scaled(screen: np.ndarray, width: int, height: int) -> pygame.Surface:
    """Enlarged by a whole factor, which keeps pixels square and crisp; shrunk if too large."""
    image = pygame.Surface(screen.shape[1::-1], depth=32)
    image.blit(pygame.image.frombuffer(screen.tobytes(), image.get_size(), "RGB"))
    factor = min(width / image.get_width(), height / image.get_height())
    if factor < 1:
        return pygame.transform.smoothscale_by(image, factor)
    return pygame.transform.scale_by(image, int(factor))
