"""What people look at: the window, videos, plots and the report."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
