"""What the command, anonymous readers, the metrics and the dashboard are given."""

import csv
import json
import pwd
import shutil
import time
from datetime import date, datetime, timedelta

import pytest

from gisfarm.config import Settings
from gisfarm.cycle.reservations import check_reservations
from gisfarm.demo import RECORDING
from gisfarm.metrics import write_textfile
from gisfarm.model import Reservation
from gisfarm.model.reservations import Recurrence
from gisfarm.schemas.tree import format_trees
from tests.directory.test_upgrade import PUBLISH, left_running  # noqa: F401
from tests.reservations.support import HOUR, snapshot_with
from tests.support.command import gisfarm, wait_for
from tests.web.conftest import browser, open_page, serve  # noqa: F401
from tests.web.support import entries_of

NOW = int(time.time())
BOTH = ("wn1", "wn2")
RESERVATIONS = (
    Reservation("<b>power</b>", "maintenance", NOW + 30 * HOUR, NOW + 40 * HOUR, BOTH, 16),
    Reservation("Zebedees-course", "reserved", NOW - HOUR, NOW + HOUR, ("wn1",), 8, ("zebedee",)),
    Reservation(
        *("ermintrude_3", "reserved", NOW + HOUR, NOW + 3 * HOUR, ("wn2",), 8, ("physics",)),
        recurrence=Recurrence(24, "UTC"),
    ),
)
SECRETS = ("zebedee", "ermintrude", "physics", "wn1", "wn2", "wn[")
NAMES = ["Zebedees-course", "ermintrude_3", "<b>power</b>"]
PUBLIC_NAMES = ["reserved-1", "reserved-2", "<b>power</b>"]


@pytest.fixture
def published(directory):
    directory.add(list(entries_of(snapshot_with(*RESERVATIONS))))
    return directory


def secrets_in(text):
    return [word for word in SECRETS if word in str(text).lower()]


def test_the_command(published):
    rows = json.loads(gisfarm("reservations", "--json").stdout)
    assert [one["name"] for one in rows] == NAMES
    assert (rows[0]["reserved_for"], rows[2]["nodes"]) == (["zebedee"], "wn[1-2]")
    assert [one["whole_farm"] for one in rows] == [False, False, True]
    table = list(csv.DictReader(gisfarm("reservations", "--csv").stdout.splitlines()))
    assert [(one["start"], one["queues"]) for one in table] == [(r["start"], "all") for r in rows]
    assert "active" in gisfarm("reservations").stdout.splitlines()[1]


def test_anonymous_readers_learn_no_name_and_no_node(published):
    assert not secrets_in(published.search(anonymous=True))
    assert not published.search("(farmReservedFor=zebedee)", anonymous=True)
    found = published.search("(objectClass=farmReservation)", anonymous=True)
    assert {one.attributes["farmReservationName"][0] for one in found} == set(PUBLIC_NAMES)


def test_an_index_has_the_public_part(published, directories):
    site = snapshot_with().site
    index = directories("index", "", "--replicate", f"{site}={published.url}")
    wait_for(lambda: len(index.search("(objectClass=farmReservation)")) == len(RESERVATIONS))
    assert not secrets_in(index.search())
    rows = json.loads(index.gisfarm("reservations", "--json").stdout)
    assert [one["name"] for one in rows] == PUBLIC_NAMES
    (match,) = json.loads(index.gisfarm("match", "--walltime", "35h", "--json").stdout)
    assert match["estimated_wait_seconds"] == pytest.approx(NOW + 40 * HOUR - time.time(), abs=60)


@pytest.mark.filterwarnings("ignore:subprocess .* is still running")
def test_a_directory_of_1_0_takes_them_and_guards_them(left_running, configure):  # noqa: F811
    configure("site: north\ndowntimes: [{start: 2099-01-01, name: works}]")
    gisfarm(*PUBLISH)
    assert "works" in [one["name"] for one in json.loads(gisfarm("reservations", "--json").stdout)]
    (entry,) = left_running.search("(farmReservationName=works)")
    change = "changetype: modify\nadd: farmReservedFor\nfarmReservedFor: ann\n"
    left_running.modify(f"dn: {entry.dn}\n{change}")
    assert left_running.one("(farmReservationName=works)", anonymous=True) == entry.attributes


def test_a_name_that_holds_a_login_gets_a_stand_in(monkeypatch):
    people = {"dougal": pwd.struct_passwd(("dougal", "", 1500, 1, "", "", ""))}
    monkeypatch.setattr(pwd, "getpwnam", people.__getitem__)
    names = ("for-Dougal2", "reserved-1", "workshop")
    farm = snapshot_with(*(Reservation(name, "reserved", NOW, None) for name in names)).farm
    assert [one.public_name for one in farm.reservations] == ["reserved-2", *names[1:]]


@pytest.mark.parametrize("login", ["ann.lee", "a_lee", "ann-van-dam", "ALee", "josé"])
def test_a_login_of_any_spelling_is_found_in_a_name(monkeypatch, login):
    people = {login: pwd.struct_passwd((login, "", 1500, 1, "", "", ""))}
    monkeypatch.setattr(pwd, "getpwnam", people.__getitem__)
    farm = snapshot_with(Reservation(f"for-{login}-thesis", "reserved", NOW, None)).farm
    assert [one.public_name for one in farm.reservations] == ["reserved-1"]


def test_without_personal_data_nobody_is_named():
    snapshots = [snapshot_with(*RESERVATIONS)]
    text = "".join(format_trees(Settings(personal_data=False), snapshots, ["farm"])).lower()
    assert "reserved-1" in text
    assert not [word for word in SECRETS[:3] if word in text]
    assert "farmreservednodes" not in text


def test_a_recording_without_them_leaves_them_unknown(directory, tmp_path):
    recording = shutil.copytree(RECORDING, tmp_path / "recording")
    gisfarm("publish", "--replay", recording)
    assert json.loads(gisfarm("reservations", "--json").stdout) == []
    listed = (recording / "commands.tsv").read_text().splitlines(keepends=True)
    (recording / "commands.tsv").write_text(
        "".join(x for x in listed if "show reservation" not in x)
    )
    gisfarm("publish", "--replay", recording)
    done = gisfarm("reservations", expect=1)
    assert (done.stdout, "reservations are unknown" in done.stderr) == ("", True)


@pytest.mark.parametrize(("hours_on", "level"), [(0, "ok"), (10, "warning"), (35, "warning")])
def test_doctor_warns_from_a_day_before(hours_on, level):
    (finding,) = check_reservations(snapshot_with(*RESERVATIONS).farm, NOW + hours_on * HOUR)
    assert (finding[0], "maintenance of the whole farm" in finding.message) == (level, True)


def test_both_writers_of_metrics_agree(published, serve, tmp_path):  # noqa: F811
    write_textfile(tmp_path / "metrics", [snapshot_with(*RESERVATIONS)], 0)
    for text in ((tmp_path / "metrics").read_text(), serve().get("metrics")[1]):
        lines = [one for one in text.splitlines() if one.startswith("gisfarm_maintenance")]
        assert [int(one.split()[-1]) for one in lines] == [NOW + 30 * HOUR, NOW + 40 * HOUR, 16]
        assert all('scope="farm"' in one for one in lines)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_banner_and_the_timeline(published, serve, open_page, width):  # noqa: F811
    served = serve("web: {personal_data: true}" if width > 360 else "")
    page = open_page(served.url, viewport={"width": width, "height": 800})
    banner = page.locator(".notice.maintenance")
    assert "Maintenance in 1d" in banner.inner_text()
    assert "the whole farm" in banner.inner_text()
    banner.locator("a").click()
    page.wait_for_selector(".calendar")
    names = NAMES if width > 360 else PUBLIC_NAMES
    assert page.locator(".calendar .name").all_inner_texts() == names
    assert [one["name"] for one in served.json("reservations")["rows"]] == names
    assert width > 360 or not secrets_in([page.content(), served.json("reservations")])
    assert page.locator(".calendar .layer0").count() == 1 + 7
    track = page.locator(".calendar .track").last.bounding_box()
    bar = page.locator(".calendar .layer1").bounding_box()
    assert bar["width"] / track["width"] == pytest.approx(10 / 168, abs=0.005)
    assert (bar["x"] - track["x"]) / track["width"] == pytest.approx(30 / 168, abs=0.01)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    midnight = datetime.combine(date.today() + timedelta(1), datetime.min.time())
    assert page.locator(".calendar text").first.text_content() == f"{midnight:%-d %b}"
    line = float(page.locator(".calendar line").first.get_attribute("x1")[:-1])
    assert line == pytest.approx((midnight.timestamp() - time.time()) / HOUR / 1.68, abs=0.1)
