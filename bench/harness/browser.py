"""linn's web page in headless Chromium. As a program, it takes the manual's screenshot."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from harness.credentials import password_of
from harness.server import Server, find_binary

# Two tables share their buckets and the third is small, so the two joins differ in strategy.
SHOP = """
CREATE TABLE users PARTITIONED BY (bucket(4, user_id)) AS
  SELECT i AS user_id, i % 40 AS shop_id FROM generate_series(1, 100000) AS s(i);
CREATE TABLE orders PARTITIONED BY (bucket(4, user_id)) AS
  SELECT 1 + i * 7 % 100000 AS user_id, i % 9973 AS cents FROM generate_series(1, 400000) AS s(i);
CREATE TABLE shops AS SELECT i AS shop_id, i % 5 AS region FROM generate_series(0, 39) AS s(i)
"""
SHOP_QUERY = """\
SELECT region, count(*) AS orders, sum(cents) AS cents
FROM orders JOIN users USING (user_id) JOIN shops USING (shop_id)
GROUP BY region ORDER BY region"""


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise RuntimeError("the web page's tests need `chromium` on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()


def sign_in(page: Page, user: str, password: str | None = None) -> None:
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password or password_of(user))
    page.get_by_role("button", name="Sign in").click()


def submit(page: Page, sql: str) -> None:
    page.locator("nav").get_by_role("link", name="SQL").click()
    page.get_by_role("textbox", name="SQL", exact=True).fill(sql)
    page.keyboard.press("Control+Enter")


def run(page: Page, sql: str) -> None:
    """Returns when the SQL box shows the statement's outcome."""
    submit(page, sql)
    page.get_by_role("link", name="Details").wait_for(timeout=120_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--bin")
    arguments = parser.parse_args()
    binary = find_binary(arguments.bin, release=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(binary, Path(folder), executors=2, threads=1, users={}) as server,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1000, "height": 700})
        page.goto(server.http_url)
        sign_in(page, "admin")
        run(page, f"{SHOP}; {SHOP_QUERY}")
        page.get_by_role("link", name="Details").click()
        page.locator(".canvas path").first.wait_for(state="attached")
        page.mouse.move(0, 0)
        page.screenshot(path=arguments.picture, full_page=True)


if __name__ == "__main__":
    main()
