"""The web page, in headless Chromium, over TLS and with users, and readiness without a catalog."""

import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect

from harness import services
from harness.browser import SHOP, SHOP_QUERY, chromium, run, sign_in, submit
from harness.server import Server

ENDLESS = "SELECT sum(i % 7) FROM generate_series(1, 1000000000000) AS s(i)"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def secured(binary, tmp_path_factory):
    folder, users = tmp_path_factory.mktemp("warehouse"), {"änn": ["--write=ann"]}
    with Server(binary, folder, executors=2, threads=1, users=users, tls=True) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, secured):
    """Fails the test if a script fails, the page's policy is broken or another host is asked."""
    with browser.new_context(ignore_https_errors=True) as context:
        page, faults, urls = context.new_page(), [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(secured.http_url)
        yield page
    assert faults == []
    assert [url for url in urls if not url.startswith(f"{secured.http_url}/")] == []


def test_a_user_signs_in_and_has_only_her_own_rights_and_queries(page, secured):
    with secured.connect() as admin:
        admin.run("CREATE TABLE salaries AS SELECT 1 AS n")
    sign_in(page, "änn", "a wrong guess")
    expect(page.get_by_text("wrong user name or password")).to_be_visible()
    sign_in(page, "änn")
    expect(page.locator("#executors tbody tr")).to_contain_text(["active", "active"])
    expect(page.locator("#queries")).to_contain_text("No queries yet")
    run(page, "SELECT * FROM salaries")
    expect(page.locator("#result .error")).to_contain_text("may not read lake.default")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "salaries" not in page.content()


def test_the_stage_graph_shows_strategies_estimates_and_actual_rows(page):
    sign_in(page, "admin")
    run(page, f"{SHOP}; {SHOP_QUERY}")
    # Each user has four orders, and a fifth of the users are in each region.
    expect(page.locator("#result td:nth-child(2)")).to_have_text(["80000"] * 5)
    page.get_by_role("link", name="Details").click()
    expect(page.locator(".stage .badge[data-kind=colocated]")).to_have_count(1)
    expect(page.locator(".stage .badge[data-kind=broadcast]")).to_have_count(1)
    scan = page.locator(".stage tr", has_text="Scan").filter(has_text="default.orders")
    expect(scan.locator("td.number")).to_contain_text(["400K", "400K", "iB", "s"])
    expect(page.locator(".canvas path")).to_have_count(page.locator(".stage").count() - 1)
    expect(page.locator(".skew").first).to_contain_text("skew")


def test_a_plan_of_many_stages_fits_the_window(page):
    sign_in(page, "admin")
    run(
        page,
        "CREATE TABLE steps AS SELECT i, i + 1 AS j FROM generate_series(1, 1000) AS s(i);"
        "SET linn.join_strategy = 'repartition';"
        "SELECT count(*) FROM steps a JOIN steps b ON a.j = b.i JOIN steps c ON b.j = c.i "
        "JOIN steps d ON c.j = d.i",
    )
    expect(page.locator("#result td")).to_have_text("997")
    page.get_by_role("link", name="Details").click()
    expect(page.locator(".stage .badge[data-kind=repartition]")).to_have_count(3)
    expect(page.locator(".canvas path")).to_have_count(page.locator(".stage").count() - 1)
    assert page.locator(".graph").evaluate("graph => graph.scrollWidth <= graph.clientWidth")


def test_markup_in_sql_names_values_and_errors_stays_text(page):
    markup = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
    query = f"SELECT * FROM `{markup}` WHERE `{markup}` <> '<b>'"
    sign_in(page, "admin")
    run(page, f"CREATE TABLE `{markup}` AS SELECT '{markup}' AS `{markup}`; {query}")
    expect(page.locator("#result :is(th, td)")).to_have_text([markup, markup])
    page.get_by_role("link", name="Details").click()
    expect(page.locator("#query pre")).to_have_text(query)
    expect(page.locator(".stage tr", has_text="Scan")).to_contain_text(markup)
    run(page, f"SELECT CAST('{markup}' AS int)")
    expect(page.locator("#result .error")).to_contain_text(markup)
    page.get_by_role("link", name="Cluster").click()
    expect(page.get_by_role("link", name=query, exact=True)).to_be_visible()
    assert page.locator("main :is(img, script)").count() == 0


def test_the_sql_box_keeps_digits_and_nulls_and_cuts_a_long_result(page):
    sign_in(page, "admin")
    run(page, "SELECT 9007199254740993 AS n, NULL AS nothing, 'NULL' AS word")
    expect(page.locator("#result td")).to_have_text(["9007199254740993", "NULL", "NULL"])
    expect(page.locator("#result .null")).to_have_count(1)
    run(page, "SELECT * FROM generate_series(1, 1000000000000)")
    expect(page.locator("#result")).to_contain_text("The first 1,000 rows")


@pytest.mark.parametrize("button", ["Cancel", "Kill"])
def test_a_running_query_is_listed_and_can_be_stopped(page, button):
    sign_in(page, "admin")
    submit(page, f"{ENDLESS} WHERE '{button}' <> ''")
    page.get_by_role("link", name="Cluster").click()
    row = page.locator("#queries tr", has_text=f"'{button}'")
    expect(row).to_contain_text("running")
    (row if button == "Kill" else page.locator("nav")).get_by_role("link").last.click()
    page.get_by_role("button", name=button).click()
    page.get_by_role("link", name="Cluster").click()
    expect(row).to_contain_text("cancelled")


def test_without_users_there_is_no_sign_in(browser, server):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(server.http_url)
        run(page, "SELECT 6 * 7")
        expect(page.locator("#result td")).to_have_text("42")


def test_a_coordinator_that_has_lost_its_catalog_is_alive_but_not_ready(binary, tmp_path):
    def get(path):
        with closing(HTTPConnection(server.http_url.removeprefix("http://"))) as connection:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def becomes(path, expected):
        deadline = time.monotonic() + 60
        while (found := get(path)) != expected:
            assert time.monotonic() < deadline, found
            time.sleep(0.2)

    with ExitStack() as stack:
        with services.postgres() as uri:
            config = services.postgres_config(uri, tmp_path / "tables")
            server = stack.enter_context(
                Server(binary, tmp_path, executors=0, threads=1, config=config)
            )
            becomes("/ready", (200, "ready\n"))
        becomes("/ready", (503, "the catalog cannot be reached\n"))
        assert get("/health") == (200, "ok\n")
        assert uri.split(":")[2].partition("@")[0] not in server.log()
