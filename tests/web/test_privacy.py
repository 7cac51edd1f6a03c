import pytest

from gisfarm.config import load_settings
from gisfarm.web.sources import Sources
from tests.web.conftest import PATHS, SECRET


@pytest.mark.parametrize("path", [*PATHS, *(f"api/{path}" for path in PATHS), "metrics"])
def test_nothing_personal_is_shown_by_default(discreet, path):
    status, text = discreet.get(path)
    assert status == 200
    assert SECRET not in text


def test_the_setting_shows_it(frank):
    for path, texts in {
        "jobs": ["-user", "-name"],
        "job?id=7": ["-user", "-name", "-gridid", ";", "-task", " step", "Key"],
        "job?id=5": ["-group", "-project", "-vo", "-grid_user"],
        "history": ["-user", "-name"],
        "reports": ["-task", "-a"],
        "explorer": ["Key"],
    }.items():
        for _, shown in (frank.get(path), frank.get(f"api/{path}")):
            assert [text for text in texts if SECRET + text not in shown] == [], path


@pytest.mark.parametrize(
    "path",
    [
        f"jobs?q={SECRET}-user",
        f"jobs?q={SECRET}-name",
        f"jobs?q={SECRET}-reason",
        f"jobs?q=CN={SECRET}",
        f"reports?q={SECRET}",
    ],
)
def test_a_search_does_not_confirm_a_guess(discreet, frank, path):
    assert frank.json(path)["total"] > 0
    assert discreet.json(path)["total"] == 0


@pytest.mark.parametrize(
    "path",
    [
        f"jobs?user={SECRET}-user",
        f"history?user={SECRET}-user",
        f"reports?task={SECRET}-task",
        f"explorer?key={SECRET}Key",
        f"explorer?by={SECRET}Key",
        "explorer?by=cms_user",
        "explorer?key=Status",
    ],
)
def test_personal_filters_are_refused_whether_or_not_they_would_match(discreet, frank, path):
    document = frank.json(path)
    assert document.get("total") or document["groups"]
    for asked in (path, path.replace(SECRET, "nobody")):
        status, text = discreet.get(f"api/{asked}")
        assert status == 403
        assert "web.personal_data" in text


def test_a_grid_id_finds_no_job(discreet):
    assert discreet.get(f"api/job?id={SECRET}-gridid")[0] == 404


def test_standard_statuses_are_not_personal(discreet):
    (report,) = discreet.json("job?id=7")["reports"]
    assert [one["status"] for one in report["statuses"]] == ["Running", None]


def test_a_site_that_publishes_no_personal_data_shows_none(configure):
    configure("personal_data: false\nweb: {personal_data: true}")
    assert not Sources(load_settings()).shows_personal_data
