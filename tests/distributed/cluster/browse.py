"""browse.py URL TEXT...: log in to a Ray dashboard as a user does, and wait for each text on its page of actors."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

if __name__ == "__main__":
    url, *texts = sys.argv[1:]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 2400, "height": 1200})
        page.set_default_timeout(180_000)
        page.goto(f"{url}/#/actors")
        token = page.locator("input[type=password]")
        token.fill(Path("~/.ray/auth_token").expanduser().read_text().strip())
        token.press("Enter")
        token.wait_for(state="detached")
        page.reload()
        try:
            for text in texts:
                page.get_by_text(text).first.wait_for()
        finally:
            print(page.inner_text("body"))
