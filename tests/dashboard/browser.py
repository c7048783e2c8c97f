"""The system's Chromium, as tests and benchmarks drive it."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)) as browser,
    ):
        yield browser


def press(scope, *buttons):
    for name in buttons:
        scope.get_by_role("button", name=name, exact=True).click()


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
    page.locator("header.top").wait_for()
    return page
