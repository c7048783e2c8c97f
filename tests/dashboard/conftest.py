import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import CHROMIUM, chromium, sign_in
from tests.support import unavailable
from tests.support.processes import Farm

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def farm(tmp_path_factory):
    """One for all these tests, so each leaves the tiers running and the blade's slots free."""
    folder = tmp_path_factory.mktemp("farm")
    (renders := folder / "renders").mkdir()
    pools = {"maya": {}, "nuke": {}, "houdini": {}}
    farm = Farm(folder, settings={"pools": pools, "storage": {"previewFolders": [str(renders)]}})
    try:
        farm.start().blade("--pools", "maya,nuke", slots=4)
        yield farm
    finally:
        farm.close()


@pytest.fixture(scope="module")
def browser():
    """Playwright holds an event loop, which must be gone before other tests start theirs."""
    if not CHROMIUM:
        unavailable("there is no chromium on the PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visitor(browser, farm):
    """A page on which no script may fail, break the content security policy, or reach another server."""
    page, faults = browser.new_page(base_url=farm.url, locale="en-GB", color_scheme="light"), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def page(visitor, farm):
    return sign_in(visitor, farm.url, farm.token)
