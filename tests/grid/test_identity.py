import functools
import json
import os
import pwd
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.gateway_helper.folder import Folder
from gisfarm.grid import files
from gisfarm.grid.gateways import blah, source
from gisfarm.model import FinishedJob, GridIdentity
from tests.grid.conftest import farm_of_a_run
from tests.support.samples import sample_farm, sample_job, sample_snapshot

SAMPLES = Path(__file__).with_name("samples")
ME = pwd.getpwuid(os.getuid()).pw_name
SUBMITTED = 1_700_000_000  # 2023-11-14 22:13:20 UTC
SUBJECT = '/O=Grid/CN=José "Pepe" Müller'
FQAN = "/atlas/Role=x"
RSL = '&(executable="/bin/true")'
GRID_ID = "https://ce.example.org/jobs/abc"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.chmod(0o644)
    os.utime(path, (SUBMITTED + 2, SUBMITTED + 2))
    return path


def arc(folder, local_id, stem="job.abc{}."):
    stem = stem.format(local_id)
    put(folder / f"{stem}description", RSL)
    lines = f"globalid={GRID_ID}\nsubject={SUBJECT}\nvoms=/atlas/Role=x\nvoms=/cms\n"
    return put(folder / f"{stem}local", f"{lines}localid={local_id}\n")


def arc7(folder, local_id):
    return arc(folder, local_id, "jobs/abc/def/ghi/{}/")


@functools.cache
def credential():
    """A certificate of SUBJECT, and its key."""
    new = ["openssl", "req", "-x509", "-utf8", "-newkey", "ed25519", "-nodes", "-keyout", "-"]
    return subprocess.check_output([*new, "-subj", SUBJECT], text=True, stderr=subprocess.DEVNULL)


def gram(folder, local_id, status=2):
    put(folder / ME / "ce/slurm.untagged.cred", credential())
    timings = "0.000000000 " * 7 + " ".join("0" * 20)
    lines = [GRID_ID, "  20", f"{status:4}", "   0", local_id, RSL, "tag", "slurm", 0, " ", 0]
    lines += [
        SUBMITTED,
        SUBMITTED,
        0,
        0,
        0,
        0,
        " ",
        0,
        timings,
        "192.0.2.1",
        "/O=Grid",
        8,
        "untagged",
    ]
    return put(folder / ME / f"untagged/slurm/job.1.{local_id}", "".join(f"{x}\n" for x in lines))


def blah_line(local_id):
    return (
        f'"timestamp=2023-11-14 22:13:21" "userDN={SUBJECT}" "userFQAN={FQAN}" '
        f'"userFQAN=/cms" "jobID={GRID_ID}" "lrmsID={local_id}" "localUser={os.getuid()}"\n'
    )


def blah_log(folder, local_id):
    log = folder / "log-20231114"
    return put(log, (log.read_text("utf-8") if log.exists() else "") + blah_line(local_id))


def spool(folder, local_id, **values):
    record = {"version": 1, "local_id": local_id, "job_id": GRID_ID, "subject": SUBJECT}
    record = {**record, "vo": "atlas", "description": RSL, **values}
    return put(folder / f"{local_id}.json", json.dumps(record))


GATEWAYS = {
    arc: ("type: arc, path: records", GridIdentity(GRID_ID, SUBJECT, "atlas", RSL, FQAN)),
    arc7: ("type: arc, path: records", GridIdentity(GRID_ID, SUBJECT, "atlas", RSL, FQAN)),
    gram: ("type: gram, path: records", GridIdentity(GRID_ID, SUBJECT, None, RSL)),
    blah_log: (
        "type: blah, path: records/log",
        GridIdentity(GRID_ID, SUBJECT, "atlas", None, FQAN),
    ),
    spool: ("type: spool, path: records", GridIdentity(GRID_ID, SUBJECT, "atlas", RSL)),
}
every_gateway = pytest.mark.parametrize("write", GATEWAYS)


def job(local_id="12", **fields):
    return sample_job(local_id, **{"user": ME, "submit_time": SUBMITTED, **fields})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "records").mkdir()
    return tmp_path / "records"


@pytest.fixture
def identify(completed):
    """The identities of these jobs, and the problems."""

    def run(write, *jobs, grid="", gateway=""):
        config = f"grid: {{gateways: [{{{GATEWAYS[write][0]}, {gateway}}}], {grid}}}"
        farm = completed(config, jobs=jobs or (job(),))
        return [one.grid for one in farm.jobs], farm.problems

    return run


@pytest.fixture
def opened(monkeypatch):
    paths = []

    def open_regular(path, *owner):
        paths.append(path)
        return files.open_regular(path, *owner)

    for module in (source, blah):
        monkeypatch.setattr(module, "open_regular", open_regular)
    read = Folder.read
    monkeypatch.setattr(Folder, "read", lambda *a, **k: paths.append(a[1]) or read(*a, **k))
    return paths


@every_gateway
def test_grid_job_has_an_identity_and_a_local_job_none(identify, folder, write):
    write(folder, "12")
    assert identify(write, job("12"), job("123"), job("1")) == (
        [GATEWAYS[write][1], None, None],
        (),
    )


@every_gateway
def test_file_as_windows_saves_it(identify, folder, write):
    path = write(folder, "12")
    put(path, "\ufeff" + path.read_text("utf-8").replace("\n", "\r\n"))
    assert identify(write) == ([GATEWAYS[write][1]], ())


@every_gateway
def test_old_record_is_not_for_a_job_that_reuses_the_id(identify, folder, write):
    write(folder, "12")
    assert identify(write)[0] != [None]
    assert identify(write, job(submit_time=SUBMITTED + 120)) == ([None], ())
    assert identify(write, job(submit_time=None)) == ([None], ())


@pytest.mark.parametrize(("write", "status"), [(arc, "job.abc12"), (arc7, "abcdefghi12")])
def test_ended_arc_job_is_old_however_new_its_files(identify, folder, write, status):
    write(folder, "12").touch()
    put(folder / f"finished/{status}.status", "DELETED")
    assert identify(write) == ([None], ())


def test_ended_gram_job_is_old(identify, folder):
    gram(folder, "12", status=8)
    assert identify(gram) == ([None], ())


@every_gateway
def test_half_written_record_costs_only_itself(identify, folder, write):
    write(folder, "11")
    path = write(folder, "123")
    whole = path.read_text("utf-8")
    put(path, whole[:-2])
    found, (problem,) = identify(write, job("11"), job("12"), job("123"))
    assert found == [GATEWAYS[write][1], None, None]
    assert problem.public.endswith("gateway are skipped: 1")
    assert str(path) in problem.detail
    assert "half-written" in problem.detail
    put(path, whole)
    assert identify(write, job("123")) == ([GATEWAYS[write][1]], ())


@every_gateway
@pytest.mark.parametrize("swap", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_only_regular_files_are_read(identify, folder, write, swap, tmp_path):
    path = write(folder, "12")
    swap(path.rename(tmp_path / "elsewhere"), path)
    found, (problem,) = identify(write)
    assert found == [None]
    assert problem.detail.endswith(("is a link", "is not a regular file"))


def test_linked_folder_is_not_entered(identify, folder, tmp_path):
    gram(tmp_path / "elsewhere", "12")
    (folder / ME).symlink_to(tmp_path / "elsewhere" / ME)
    assert identify(gram) == ([None], ())


def test_linked_description_costs_only_the_description(identify, folder, tmp_path):
    description = arc(folder, "12").with_suffix(".description")
    description.symlink_to(description.rename(tmp_path / "elsewhere"))
    found, problems = identify(arc)
    assert (found, len(problems)) == ([GridIdentity(GRID_ID, SUBJECT, "atlas", None, FQAN)], 1)


def give_away(folder):
    """Make the files an ordinary user's, and return that user."""
    if os.getuid():
        return ME
    for path in folder.rglob("*"):
        os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)
    return "nobody"


@pytest.mark.parametrize("write", [spool, blah_log])
def test_only_the_gateway_may_own_a_spool_file_or_a_log(identify, folder, write):
    write(folder, "12")
    user = give_away(folder)
    found, (problem,) = identify(write, gateway="owner: root")
    assert found == [None]
    assert f"belongs to {user}" in problem.detail
    assert user not in problem.public
    assert identify(write, gateway=f"owner: {user}") == ([GATEWAYS[write][1]], ())


@pytest.mark.parametrize("write", [arc, gram])
def test_a_users_file_speaks_for_that_users_jobs_alone(identify, folder, write):
    write(folder, "12"), write(folder, "13")
    jobs = job("12", user=give_away(folder)), job("13", user="ann")
    assert identify(write, *jobs, gateway="owner: root") == ([GATEWAYS[write][1], None], ())


@every_gateway
def test_missing_folder_or_owner_is_a_problem(identify, folder, write):
    assert "not a user" in identify(write, gateway="owner: nobody-here")[1][0].detail
    folder.rmdir()
    assert identify(write)[1][0].public.endswith("records cannot be read")


@every_gateway
def test_unchanged_files_are_read_once(identify, folder, write, opened, state_dir):
    write(folder, "12")
    first = identify(write)
    assert opened
    opened.clear()
    assert (identify(write), opened) == (first, [])
    assert {path.stat().st_mode & 0o077 for path in state_dir.rglob("*")} == {0}
    path = write(folder, "13")
    put(path, path.read_text("utf-8").replace("/abc", "/new"))
    assert identify(write, job("13"))[0][0].job_id.endswith("/new")


def test_log_is_read_on_from_where_it_was_left(identify, folder, monkeypatch):
    lines, parse = [], blah._parse
    monkeypatch.setattr(blah, "_parse", lambda line: lines.append(line) or parse(line))
    jobs = [job(str(number)) for number in range(1, 4)]
    for count in range(1, 4):
        blah_log(folder, str(count))
        assert sum(map(bool, identify(blah_log, *jobs)[0])) == len(lines) == count
    # A job that one run missed, since its queue was hidden, is known again in the next.
    identify(blah_log, jobs[0])
    assert all(identify(blah_log, *jobs)[0])


def test_bad_log_lines_are_named(identify, folder):
    cut_off = blah_line("11")[:60] + blah_line("10")
    put(folder / "log-20231114", f"{cut_off}{'x' * 10**5}\n\n{blah_line('slurm/20231114/12')}")
    found, (problem,) = identify(blah_log, job("10"), job("12"))
    assert found == [None, GATEWAYS[blah_log][1]]
    assert "20231114:1: is half-written" in problem.detail
    assert "20231114:2: longer than" in problem.detail


def test_any_state_of_the_cache_gives_the_same_answer(identify, folder, state_dir, monkeypatch):
    spool(folder, "12")
    right = identify(spool)
    (cache,) = state_dir.glob("grid/*.cache")
    for content in (b"", b"\xff", cache.read_bytes().replace(b"atlas", b"wrong"), b"2 newer\n"):
        cache.write_bytes(content)
        assert identify(spool) == right
    assert cache.read_bytes() == b"2 newer\n"
    monkeypatch.setenv("GISFARM_STATE_DIR", str(folder / "12.json/not-a-folder"))
    assert identify(spool) == right


@pytest.mark.parametrize(
    ("recorded", "local_id", "joins"),
    [
        ("12.pbs.example.org", "12.pbs", True),
        ("12", "12.pbs", True),
        ("12.other", "12.pbs", False),
        ("12[].pbs", "12[3].pbs", True),
        ("12", "12_3", True),
        ("12", "12[3]", True),
        ("12_3", "12_3", True),
        ("12_4", "12_3", False),
        ("12.ce.example.org", "12.0", True),
        ("12", "12.3", True),
        ("12.4", "12.3", False),
        ("12.ce.example.org", "12.0@ap2.example.org", False),
    ],
)
def test_forms_of_an_id(identify, folder, recorded, local_id, joins):
    spool(folder, recorded)
    assert bool(identify(spool, job(local_id))[0][0]) == joins


@pytest.mark.parametrize("write", [arc, gram, spool])
def test_description_is_cut_to_size(identify, folder, write):
    write(folder, "12")
    for size, description in ((10, f"{RSL[:5]}[cut]"), (len(RSL), RSL), (0, None)):
        (found,), _ = identify(write, grid=f"max_description_bytes: {size}")
        assert found.description == description


def test_description_is_never_cut_inside_a_character(identify, folder):
    put(arc(folder, "12").with_suffix(".description"), "a" + "é" * 10**6)
    assert identify(arc, grid="max_description_bytes: 9")[0][0].description == "aé[cut]"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"version": 2}, "has version '2'; this gisfarm reads version 1"),
        ({"version": None}, "no 'version'"),
        ({"subject": ["a"]}, "'subject' is neither"),
        ({"submitted": "2023-11-14 22:13"}, "'submitted' is neither"),
        ({"vo": "v" * 3000}, "longer than"),
        ({"description": "d" * 2**20}, "larger than the limit"),
    ],
)
def test_bad_spool_file(identify, folder, values, cause):
    spool(folder, "12", **values)
    found, (problem,) = identify(spool)
    assert found == [None]
    assert cause in problem.detail


@pytest.mark.parametrize("submitted", [SUBMITTED, f"{SUBMITTED}.5", "2023-11-14T22:13:20.1Z"])
def test_spool_file_may_state_time_and_user(identify, folder, submitted):
    spool(folder, 12, submitted=submitted, user=ME).touch()
    jobs = job(), job(submit_time=int(time.time())), job(user="ann")
    assert identify(spool, *jobs) == ([GATEWAYS[spool][1], None, None], ())


def test_vo_comes_from_the_record_else_from_the_owner(completed, folder):
    spool(folder, "12", vo="ATLAS"), spool(folder, "13", vo=None), spool(folder, "14")
    farm = completed(
        "grid: {vos: {atlas: , cms: }, gateways: {type: spool, path: records}}",
        jobs=(job("12", group="cms"), job("13", group="cms")),
        finished_jobs=(FinishedJob(job("14"), "completed"),),
    )
    assert [one.grid.vo for one in farm.jobs] == ["atlas", "cms"]
    assert [counts.idle for _, counts in farm.queues[0].vo_job_counts] == [1, 1]
    assert farm.finished_jobs[0].job.grid.subject == SUBJECT


def test_gateway_of_another_jobmanager_is_left_alone(identify, folder):
    spool(folder, "12")
    assert identify(spool, gateway="jobmanager: jobmanager-pbs") == ([None], ())


@every_gateway
@given(at=st.integers(0, 300), junk=st.binary(max_size=8), lost=st.integers(0, 20))
def test_no_damage_ends_the_run(identify, folder, write, at, junk, lost):
    path = write(folder, "12")
    data = path.read_bytes()
    path.write_bytes(data[:at] + junk + data[at + lost :])
    found, problems = identify(write, job("12"), job("777777777777"))
    path.unlink()
    assert found[1] is None
    assert not any("Müller" in problem.public for problem in problems)


@pytest.mark.parametrize("write", [arc, gram])
def test_line_in_another_encoding_spares_the_subject(identify, folder, write):
    path = write(folder, "12")
    path.write_bytes(path.read_bytes() + "jobname=blå\n".encode("cp1252"))
    assert identify(write) == ([GATEWAYS[write][1]], ())


def test_old_record_lends_nothing_to_a_newer_one(identify, folder):
    spool(folder, "12", submitted=SUBMITTED - 30).rename(folder / "old.json")
    spool(folder, "12", subject="/CN=New", description=None)
    assert identify(spool)[0] == [GridIdentity(GRID_ID, "/CN=New", "atlas")]


def test_record_of_a_user_is_not_for_a_job_of_unknown_owner(identify, folder):
    spool(folder, "12", user="ann")
    assert identify(spool, job(user=None))[0] == [None]


@pytest.fixture
def identify_at(configure):
    """The identity of the first job, in a run some seconds after the jobs were submitted."""

    def run(write, seconds, *jobs, **fields):
        settings = load_settings(configure(f"grid: {{gateways: [{{{GATEWAYS[write][0]}}}]}}"))
        now, farm = SUBMITTED + seconds, sample_farm(jobs=jobs, **fields)
        snapshot = sample_snapshot(farm, collected_at=now, valid_until=now + 600)
        return farm_of_a_run(settings, snapshot).jobs[0].grid

    return run


@every_gateway
def test_requeued_job_keeps_its_identity(identify_at, folder, write):
    write(folder, "12")
    days = 3 * 86400
    for seconds, submitted in ((0, 0), (60, 30), (120, 30), (180, 170)):
        requeued = job(submit_time=SUBMITTED + (submitted and days + submitted))
        assert identify_at(write, days + seconds, requeued, job("5")) == GATEWAYS[write][1]


@pytest.mark.parametrize(
    ("seconds", "changes", "other_submitted", "system"),
    [
        pytest.param(1060, {"name": "another"}, 0, "slurm", id="another name"),
        pytest.param(1060, {"user": "ann"}, 0, "slurm", id="another user"),
        pytest.param(1060, {}, 1020, "slurm", id="Slurm started afresh"),
        pytest.param(9000, {}, 0, "slurm", id="not seen lately"),
        pytest.param(1060, {"submit_time": SUBMITTED + 500}, 0, "slurm", id="not new"),
        pytest.param(1060, {}, 0, "pbs", id="another batch system"),
    ],
)
def test_reused_id_is_no_requeue(identify_at, folder, seconds, changes, other_submitted, system):
    spool(folder, "12")
    assert identify_at(spool, 1000, job(), job("5"), lrms_type=system)
    new = job(**{"submit_time": SUBMITTED + 1030, **changes})
    other = job("5", submit_time=SUBMITTED + other_submitted)
    assert identify_at(spool, seconds, new, other, lrms_type=system) is None


def sample(folder, name, as_name):
    return put(folder / as_name, (SAMPLES / name).read_text("utf-8"))


def test_id_is_the_url_that_arcsub_printed(identify, folder):
    sample(folder, "arc6-rest.local", "job.a.local")
    ((found,), _) = identify(arc, job("32"))
    rest = "https://localhost:21410/arex/rest/1.0/jobs/"
    assert found.job_id == rest + "C5dLDmIgs2AoOSAtDmABFKDmABFKDmABFKDmekJKDmABFKDmXfzHVo"
    assert (found.vo, found.fqan) == ("atlas", "/atlas/Role=production")


def test_ended_job_has_its_identity_and_another_of_its_id_has_none(completed, folder):
    path = arc(folder, "12")
    times = "starttime=20231114221320Z\nlifetime=600\ncleanuptime=20231114222420Z\n"
    path.write_text(path.read_text("utf-8") + times, "utf-8")
    put(folder / "finished/job.abc12.status", "FINISHED")
    ends = [FinishedJob(job(submit_time=SUBMITTED + s), "completed") for s in (0, -600, 600)]
    config = "grid: {gateways: {type: arc, path: records}}"
    farm = completed(config, jobs=(), finished_jobs=tuple(ends))
    own = GATEWAYS[arc][1]._replace(description=None)
    assert [one.job.grid for one in farm.finished_jobs] == [own, None, None]


def test_cut_subject_is_left_out_and_said_and_a_line_end_cuts_nothing(identify, folder):
    sample(folder, "gram-newline.state", f"{ME}/ec40bfcf/slurm/job.1.2")
    (found,), (problem,) = identify(gram, job("24"), grid="keep_secrets: true")
    assert found.subject is None
    assert found.description.endswith('("NOTE" "one\ntwo" ) )')
    assert "job 24 lacks its subject" in problem.detail
    put(folder / ME / "localhost/slurm.ec40bfcf.cred", credential())
    (found,), (problem,) = identify(gram, job("24"))
    assert (found.subject, "someone else" in problem.detail) == (None, True)


@pytest.mark.parametrize("written", [r"/CN=Jos\xC3\xA9", r"/CN=Jos\xc3\xa9", "/CN=José"])
def test_subject_has_one_spelling(identify, folder, written):
    spool(folder, "12", subject=written)
    assert identify(spool)[0][0].subject == "/CN=José"


TOKEN_VOS = """vos: {
  atlas: {issuers: 'https://localhost:21412'},
  fermilab: {issuers: 'https://cilogon.org/fermilab'},
  nova: {issuers: 'https://cilogon.org/fermilab/', token_groups: /nova},
  cms: }"""


@pytest.mark.parametrize(
    ("values", "vo", "fqan"),
    [
        (
            {"issuer": "https://cilogon.org/fermilab", "token_groups": "/x /nova/p"},
            "nova",
            "/nova/p",
        ),
        ({"issuer": "https://cilogon.org/fermilab", "token_groups": "/novae"}, "fermilab", None),
        ({"subject": "https://cilogon.org/fermilab/http://cilogon.org/users/1"}, "fermilab", None),
        ({"subject": "https://cilogon.org/fermilab/other/1"}, "cms", None),
        ({"issuer": "https://elsewhere.org", "token_groups": "/nova /atlas"}, "cms", None),
    ],
)
def test_token_is_mapped_by_issuer_and_groups(identify, folder, values, vo, fqan):
    spool(folder, "12", vo=None, **values)
    (found,), _ = identify(spool, job(group="cms"), grid=TOKEN_VOS)
    assert (found.vo, found.fqan) == (vo, fqan)


def test_tokens_of_arc_6_and_7(identify, folder):
    sample(folder, "arc6-token.local", "job.a.local")
    claims = "tokenclaim.iss=https://cilogon.org/fermilab\ntokenclaim.wlcg.groups=/nova\n"
    put(folder / "jobs/a/b/c/d/local", f"localid=50\nsubject=someone\n{claims}")
    found, _ = identify(arc, job("49"), job("50"), grid=TOKEN_VOS)
    assert [one.vo for one in found] == ["atlas", "nova"]


def test_local_job_has_a_vo_but_no_identity(completed):
    ended = FinishedJob(job("13", group="cms"), "completed")
    farm = completed(
        "grid: {vos: {cms: }}", jobs=(job(group="cms"), job("2")), finished_jobs=(ended,)
    )
    jobs = (*farm.jobs, farm.finished_jobs[0].job)
    assert [(one.vo, one.grid) for one in jobs] == [("cms", None), (None, None), ("cms", None)]


def test_identity_from_the_batch_system_is_completed_with_no_settings(completed):
    told = GridIdentity(description='Env = "A=s3cret"', fqan="/cms/Role=pilot")
    (found,) = completed("", jobs=(job(grid=told),)).jobs
    assert (found.vo, found.grid.description) == ("cms", "Env = [withheld]")
