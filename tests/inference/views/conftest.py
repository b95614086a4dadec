import re
import shutil

import pytest

#: Text that must stay text: for a browser, for a script's end tag, and for the templates of Gradio's HTML.
MARKUP = "</script><script>ran=1</script>${ran=1}"


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    playwright.expect.set_options(timeout=120_000)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    flags += ["--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=flags) as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Opens a page that can reach only its own address. Trying another fails the test, and so does an error in it."""
    faults, context = [], browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(120_000)

    def open_page(address):
        page = context.new_page()
        page.route(
            re.compile(f"^(?!{re.escape(address)})"), lambda route: (faults.append(route.request), route.abort())
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
        page.goto(address)
        return page

    with context:
        yield open_page
        assert not any(page.evaluate("'ran' in window") for page in context.pages)
    assert not faults
