import pytest

from gisfarm.model import Node, Queue
from tests.support.reports import datagram, store_reports
from tests.support.samples import sample_farm, sample_job
from tests.web.conftest import NOW, ODD_QUEUE, PATHS, SCRIPT
from tests.web.support import entries_of, figures, fresh_snapshot


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def first_column(page):
    return page.locator("tbody th:visible").all_inner_texts()


def test_a_walk_through_every_page_without_javascript(frank, open_page):
    page = open_page(frank.url, java_script_enabled=False)
    assert figures(page).items() >= {"CPUs in use": "12%", "Running": "2", "Idle": "117"}.items()
    follow(page, ODD_QUEUE)
    assert page.locator("h1").inner_text() == f"Queue {ODD_QUEUE}"
    follow(page, "Overview")
    follow(page, "long")
    assert figures(page)["Likely wait"] == "1h30m"
    assert "1d12h" in page.locator(".facts").inner_text()
    follow(page, "week")
    assert page.get_by_role("img", name="3 jobs in a week, of which 1 unsuccessful").is_visible()
    follow(page, "Priority")
    follow(page, "Last")
    assert "101 to 116 of 116" in page.locator(".pager").inner_text()
    follow(page, "Jobs")
    page.get_by_role("searchbox").fill("n1")
    follow(page, "Search", "button")
    assert first_column(page) == ["8", "7"]
    follow(page, "7")
    assert page.get_by_role("img", name="Memory: least 100 MB, most 300 MB").is_visible()
    follow(page, "History")
    page.get_by_label("Outcome").select_option("failed")
    follow(page, "Search", "button")
    assert first_column(page) == ["5"]
    follow(page, "5")
    steps = page.locator(".timeline bdi").all_inner_texts()
    assert steps == ["Submitted", "Started", "Failed", "Ended: failed"]
    follow(page, "Reports")
    follow(page, "No. 2")
    assert figures(page) == {"Peak memory": "80.5 MB"}
    follow(page, "Explorer")
    page.get_by_label("by", exact=True).select_option("WorkerNode")
    follow(page, "Show", "button")
    assert page.locator(".legend li").all_inner_texts() == ["n2", "n1"]


def test_a_job_named_as_a_script_shows_as_that_text(frank, open_page):
    page = open_page(f"{frank.url}jobs?state=running")
    assert page.get_by_role("cell", name=SCRIPT, exact=True).is_visible()
    follow(page, "8")
    assert page.locator(".name").inner_text() == SCRIPT
    assert page.locator("body script").count() == 0


def test_reported_and_typed_text_is_never_markup(directory, serve, open_page):
    text = f"\"'></title></svg><b id=made>{SCRIPT}"
    directory.add(entries_of(fresh_snapshot(sample_farm(jobs=(sample_job(pending_reason=text),)))))
    for at, value in ((NOW - 60, 1.5), (NOW, 2.5)):
        values = {text: value, "Memory": value, "Status": text, "WorkerNode": text}
        store_reports([datagram(text, values, task=text, at=at), datagram("b", {"Memory": 0.5})])
    served, page = serve("web: {personal_data: true}"), open_page()
    for path in (
        *("jobs", "queue?queue=short", "reports", "job?report=1", "explorer?key=WorkerNode"),
        *("explorer?key=Memory&by=WorkerNode", f"jobs?queue={text}&q={text}", f"job?id={text}"),
    ):
        page.goto(served.url + path)
        assert text in page.locator("main").inner_text(), path
        assert page.locator("#made, body script").count() == 0, path


def test_every_page_fits_a_phone_and_asks_nothing_of_others(frank, open_page):
    page, asked = open_page(viewport={"width": 360, "height": 700}), []
    page.on("response", lambda one: asked.append((one.url.startswith(frank.url), one.status < 400)))
    for path in PATHS:
        page.goto(frank.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    assert set(asked) == {(True, True)}


def test_cpus_on_draining_nodes_count_alike_in_the_tile_and_the_row(directory, serve, open_page):
    nodes = (Node("n1", True, 8, 3, used_cpus=5), Node("n2", False, 8, 0, used_cpus=7))
    farm = sample_farm(nodes=nodes, queues=(Queue("long", node_names=("n1", "n2")),), jobs=())
    directory.add(entries_of(fresh_snapshot(farm)))
    page = open_page(serve().url)
    assert figures(page)["CPUs in use"] == "80%"
    assert page.locator("td .usage").inner_text() == "12 / 15"


def test_the_pages_are_one_row_that_shows_the_current_one(frank, open_page):
    for width in (360, 800):
        page = open_page(f"{frank.url}explorer", viewport={"width": width, "height": 700})
        assert len({one.bounding_box()["y"] for one in page.locator(".top nav a").all()}) == 1
        current = page.locator(".top nav [aria-current]").bounding_box()
        assert 0 <= current["x"] <= width - current["width"]
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_proxy_that_strips_a_prefix_needs_no_setting(discreet, open_page):
    outside, page, asked = f"{discreet.url}hpc/farm/", open_page(), []

    def proxy(route):
        asked.append(route.request.url)
        route.fulfill(response=route.fetch(url=route.request.url.replace(outside, discreet.url)))

    page.route("**/*", proxy)
    page.goto(outside)
    for name in ("long", "Its jobs", "Next", "20_60", "Explorer", "Overview"):
        follow(page, name)
    page.goto(f"{outside}no/such/page")
    follow(page, "Go to the overview")
    assert page.url == outside
    assert [url for url in asked if not url.startswith(outside)] == []
    page.unroute_all(behavior="ignoreErrors")


def test_the_keyboard_is_enough(discreet, open_page):
    page = open_page(discreet.url)
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.locator("h1").inner_text() == "Queue long"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_until_it_is_switched(discreet, open_page, scheme):
    page = open_page(discreet.url, color_scheme=scheme)

    def is_dark():
        return page.evaluate(
            "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 99"
        )

    assert is_dark() == (scheme == "dark")
    page.get_by_role("button", name="Dark").click()
    page.reload()
    assert is_dark() != (scheme == "dark")


def test_a_wall_screen_keeps_up_and_never_passes_old_data_for_new(directory, serve, open_page):
    served = serve("web: {refresh: 1s}")
    page = open_page(served.url)
    assert page.get_by_text("Nothing is published yet").is_visible()
    directory.add(entries_of(fresh_snapshot(age=7200)))
    page.get_by_text("Old data.").wait_for()
    directory.stop()
    page.get_by_role("heading", name="The directory is down").wait_for()
    directory.start()
    page.get_by_text("Old data.").wait_for()
    served.stop()
    page.get_by_text("The dashboard does not answer.").wait_for()
    assert figures(page).items() >= {"Running": "-", "CPUs in use": "-"}.items()


def test_renewal_keeps_what_the_reader_did(discreet, open_page):
    page = open_page()
    page.clock.install()
    page.goto(f"{discreet.url}queue?queue=long")
    page.get_by_text("The figures").press("Enter")
    page.evaluate("document.querySelector('main').dataset.old = 1")
    page.clock.fast_forward(31_000)
    page.locator("main:not([data-old])").wait_for()
    assert page.locator("details[open] > summary:focus").count() == 1
    page.get_by_role("button", name="Pause").click()
    assert page.get_by_role("alert").inner_text().startswith("Paused. What you see is from")
