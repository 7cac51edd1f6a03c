import json
import sys

import pytest

from gisfarm.errors import MissingExtraError
from gisfarm.matching import match_queues
from tests.directory.farms import ALICE, ASA, queue_entry, site_entries
from tests.support.command import free_port, gisfarm
from tests.support.directory import PrivateDirectory

RESTRICTED = {"farmRestricted": "TRUE", "farmAuthorizedUserCount": 0}
LISTING_TWO = {**RESTRICTED, "farmAuthorizedUserCount": 2, "farmAuthorizedUser": [ALICE, ASA]}
QUEUES = {
    "north": {
        "short": {"farmMaxWallClockTime": 3600, "farmEstimatedWait": 10, "farmMaxMemoryMB": 2048},
        "long": {"farmEstimatedWait": 9000, "farmTotalCPUs": 512, "farmFreeCPUs": 100},
        "gpu": {
            "farmEstimatedWait": 10,
            "farmTotalGPUs": 2,
            "farmFreeCPUs": 8,
            "farmNodeMemoryMB": 4096,
        },
        "new\x1b[2J": {},
        "shut": {"farmQueueStatus": "closed", "farmEstimatedWait": 0},
    },
    "dead": {"idle": {"farmEstimatedWait": 0}},
    "by-vo": {
        "atlas": {**RESTRICTED, "farmAuthorizedVO": "atlas"},
        "staff": LISTING_TWO,
        "nobody": RESTRICTED,
    },
    "by-subject": {"mapped": LISTING_TWO},
    "withholding": {"hidden": {**RESTRICTED, "farmAuthorizedUserCount": 5}},
}
IN_NORTH = 'Requirements = other.farmSiteName == "north"'


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with PrivateDirectory(tmp_path_factory.mktemp("match") / "state", config="") as directory:
        for site, queues in QUEUES.items():
            top, jobmanager = site_entries(site, age=3601 if site == "dead" else 0)
            jobmanager.attributes.update(farmLRMSType=["slurm"], farmTotalGPUs=["2"])
            entries = [
                queue_entry(jobmanager, name, farmContactString=f"{site}/{name}", **attributes)
                for name, attributes in queues.items()
            ]
            directory.add([top, jobmanager, *entries])
        yield directory.url


def match(url, jdl, *options, **run):
    return gisfarm("match", "-", "--ldap", url, *options, input=jdl, **run)


def names(url, jdl, *options):
    return [one["queue"] for one in json.loads(match(url, jdl, "--json", *options).stdout)]


def test_the_shortest_wait_wins_then_the_most_free_cpus(url):
    listed = json.loads(match(url, IN_NORTH, "--json").stdout)
    assert [(one["queue"], one["rank"]) for one in listed] == [
        ("gpu", -10),
        ("short", -10),
        ("long", -9000),
        ("new\x1b[2J", None),
    ]
    assert listed[0] == {
        "site": "north",
        "jobmanager": "ce/jobmanager-slurm",
        "queue": "gpu",
        "contact": "north/gpu",
        "rank": -10,
        "free_cpus": 8,
        "estimated_wait_seconds": 10,
        "worst_wait_seconds": None,
        "authorization": "open",
        "waits_of": "queue",
    }


def test_a_job_may_rank_as_it_likes(url):
    jdl = 'Requirements = other.GlueCEInfoLRMSType == "SLURM"; Rank = other.GlueCEStateFreeCPUs'
    assert names(url, jdl)[:2] == ["long", "gpu"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--cpus", 17], ["long"]),
        (["--gpus", 2], ["gpu"]),
        (["--walltime", "1h", "--memory", "2G"], ["gpu", "short", "long"]),
        (["--walltime", "01:00:01"], ["gpu", "long"]),
        (["--memory", 2049], ["gpu", "long"]),
        (["--memory", 4097], ["long"]),
    ],
)
def test_flags_need_no_file(url, options, expected):
    listed = json.loads(gisfarm("match", "--ldap", url, "--json", *options).stdout)
    assert [one["queue"] for one in listed if one["rank"] is not None] == expected


@pytest.mark.parametrize(
    ("identity", "granted", "unchecked"),
    [
        ({}, [], ["mapped", "atlas", "staff", "hidden"]),
        ({"vo": "ATLAS"}, ["atlas"], ["mapped", "hidden"]),
        ({"vo": "cms"}, [], ["mapped", "hidden"]),
        ({"subject": ASA}, ["mapped", "staff"], ["hidden"]),
        ({"subject": "*"}, [], ["hidden"]),
        ({"subject": ALICE[:-1], "vo": "atlas"}, ["atlas"], ["hidden"]),
    ],
)
def test_authorization_as_an_anonymous_reader(url, identity, granted, unchecked):
    result = match_queues(urls=url, **identity)
    by_verdict = {"open": [], "granted": [], "not checked": []}
    for one in result.matches:
        by_verdict[one.authorization].append(one.queue)
    assert len(by_verdict.pop("open")) == 4
    assert by_verdict == {"granted": granted, "not checked": unchecked}
    assert any("authorization was not checked" in note for note in result.notes)


def test_a_match_with_no_limit_on_memory_is_not_passed_off_as_checked(url):
    note = "memory was not checked for 2 of the matches"
    assert note in match(url, IN_NORTH, "--memory", "1G").stderr
    assert note in match(url, f"{IN_NORTH} && other.GlueHostMainMemoryRAMSize > 1").stderr
    assert "memory" not in match(url, IN_NORTH).stderr


def test_the_jdl_may_name_the_user(url):
    jdl = f'VirtualOrganisation = "atlas"; CertificateSubject = "{ALICE}"'
    assert {"atlas", "staff"} < set(names(url, jdl))
    assert "withholds" in match(url, jdl).stderr


def test_an_expired_queue_never_matches(url):
    jdl = 'Requirements = other.farmSiteName == "dead" && other.farmQueueStatus isnt undefined'
    done = match(url, jdl, "--explain", expect=1)
    assert (
        "dead idle (ce/jobmanager-slurm)\n  validity: stale: farmValidUntil passed" in done.stdout
    )


def test_explain_gives_each_clause_that_failed_and_the_value(url):
    jdl = "Requirements = other.GlueCEPolicyMaxWallClockTime >= 4320 && other.farmFreeCPUs > 4"
    text = match(url, jdl, "--explain", "--vo", "cms").stdout
    assert (
        "Rejected: north short (ce/jobmanager-slurm)\n"
        "  other.GlueCEPolicyMaxWallClockTime >= 4320: GlueCEPolicyMaxWallClockTime is 60\n"
        "  other.farmFreeCPUs > 4: farmFreeCPUs is 4\n"
    ) in text
    assert "authorization: does not admit the VO cms: its VOs are atlas" in text
    assert "\x1b" not in text + match(url, IN_NORTH).stdout
    listed = json.loads(match(url, jdl, "--explain", "--json").stdout)
    assert [one["queue"] for one in listed if "reasons" not in one] == ["gpu", "long"]
    assert {"clause": "other.farmFreeCPUs > 4", "found": "farmFreeCPUs is 4"} in listed[-1][
        "reasons"
    ]


def test_no_match_exits_1_and_says_what_stood_in_the_way(url):
    done = match(url, "CpuNumber = 513", "--json", expect=1)
    assert json.loads(done.stdout) == []
    assert "11 of 11 fail other.farmTotalCPUs >= 513" in done.stderr


def test_an_empty_directory_is_said_to_be_empty(directory):
    assert "holds none" in gisfarm("match", expect=1).stderr


def test_a_server_that_is_down_is_passed_over(url):
    down = f"ldap://127.0.0.1:{free_port()}"
    done = match(down, "GPUNumber = 1", "--ldap", url)
    assert "north/gpu" in done.stdout
    assert down in done.stderr
    assert match(down, "GPUNumber = 1", "--json", expect=1).stdout == ""


def test_a_bad_file_exits_2_before_any_directory_is_asked(tmp_path):
    path = tmp_path / "job.jdl"
    assert f"{path}: cannot be read" in gisfarm("match", path, expect=2).stderr
    path.write_text("\nRank = other.GlueCEStateFreeCPU;")
    complaint = gisfarm("match", path, expect=2).stderr
    assert f"{path}, line 2" in complaint
    assert "did you mean GlueCEStateFreeCPUs?" in complaint
    assert "hours or minutes" in gisfarm("match", "--walltime", "1:30", expect=2).stderr


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "classad2", None)
    with pytest.raises(MissingExtraError, match="'match' extra"):
        match_queues()
