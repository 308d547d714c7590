"""Headless Chromium, for the README's picture of a report and for the tests of the page."""

import os
import shutil
import subprocess
from pathlib import Path

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


def find_browser() -> str | None:
    return next(filter(None, map(shutil.which, NAMES)), None)


def open_page(page: Path, *flags: str) -> str:
    """Load a local page with a fresh profile beside it, and return what the browser prints."""
    browser = find_browser()
    if browser is None:
        raise SystemExit("this needs chromium or google-chrome on PATH")
    line = [browser, *FLAGS.split(), f"--user-data-dir={page.parent / 'browser'}", *flags]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        line.append("--no-sandbox")  # Chromium does not start as root without it
    return subprocess.run([*line, page.as_uri()], check=True, capture_output=True, encoding="utf-8", timeout=300).stdout
