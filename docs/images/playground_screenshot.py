"""Makes playground.png with the default model. Usage: python docs/images/playground_screenshot.py"""

import io
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from needle.serve.models import load_backends

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "tests" / "support"))

from browser import chromium  # noqa: E402
from live_server import live_server  # noqa: E402
from playground_support import button, say  # noqa: E402

QUERIES = ["Give me a 30-day forecast for Nairobi.", "Make it 5 days."]

expect.set_options(timeout=300_000)
with live_server(load_backends({"needle:tuned": None})) as url, chromium() as browser:
    page = browser.new_page(viewport={"width": 1200, "height": 890})
    page.goto(url)
    for _ in range(2):  # the first round's times include compiling
        button(page, "New chat").click()
        for query in QUERIES:
            say(page, query)
    screenshot = page.screenshot()
Image.open(io.BytesIO(screenshot)).quantize(256).save(HERE / "playground.png", optimize=True)
