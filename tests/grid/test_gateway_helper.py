import grp
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from gisfarm.config import load_settings
from gisfarm.cycle.backlog import Cursor
from gisfarm.gateway_helper import handover
from gisfarm.gateway_helper.__main__ import main
from gisfarm.gateway_helper.folder import Folder
from gisfarm.grid.gateways import handed_over
from gisfarm.history.queries import Selection, all_jobs
from gisfarm.history.recorder import record_of
from gisfarm.history.store import open_history
from gisfarm.model import FinishedJob
from tests.conftest import pytest_configure
from tests.grid.test_identity import GATEWAYS, ME, SUBMITTED, arc, gram, job, put
from tests.support.arc import require_root
from tests.support.command import CHECKOUT

GROUP = grp.getgrgid(os.getgid()).gr_name
NOBODY = 65534


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "records").mkdir()
    return tmp_path / "records"


@pytest.fixture
def helper(folder):
    into = str(folder.with_name("handover"))
    return lambda kind, *more: main(["--for", GROUP, "--into", into, f"{kind}:{folder}", *more])


@pytest.fixture
def farm_of(completed):
    def run(kind, *jobs, grid=""):
        gateway = f"gateways: {{type: {kind}, path: records}}"
        return completed(f"grid: {{handover_dir: handover, {gateway}, {grid}}}", jobs=jobs)

    return run


def test_it_needs_only_the_standard_library():
    bare = [sys.executable, "-S", "-m", "gisfarm.gateway_helper", "--help"]
    assert "--for" in subprocess.check_output(bare, cwd=CHECKOUT, text=True)


@pytest.mark.parametrize("write", [arc, gram])
def test_record_is_read_once_and_outlives_its_file(helper, farm_of, folder, write, monkeypatch):
    path, kind = write(folder, "12"), write.__name__
    assert helper(kind) == 0
    (file,) = folder.with_name("handover").iterdir()
    assert file.stat().st_mode & 0o777 == 0o640
    monkeypatch.delattr(Folder, "read")
    helper(kind)
    assert farm_of(kind, job()).jobs[0].grid == GATEWAYS[write][1]
    path.unlink()
    helper(kind)
    assert farm_of(kind, job()).jobs[0].grid == GATEWAYS[write][1]._replace(description=None)


def test_later_edit_changes_nothing_but_a_resumed_job_is_followed(helper, farm_of, folder):
    path = arc(folder, "12")
    status = put(folder / "processing/job.abc12.status", "INLRMS")
    helper("arc")
    put(path, path.read_text("utf-8").replace("Grid", "Forged"))
    put(folder / "finished/job.abc12.status", "FINISHED"), status.unlink()
    helper("arc")
    assert farm_of("arc", job()).jobs[0].grid.subject == GATEWAYS[arc][1].subject
    put(path, path.read_text("utf-8").replace("localid=12", "localid=13"))
    (folder / "finished/job.abc12.status").rename(status)
    helper("arc")
    assert farm_of("arc", job("13")).jobs[0].grid


def test_known_jobs_are_not_looked_up_again(helper, farm_of, folder, monkeypatch):
    asked, rows = [], handed_over._rows
    monkeypatch.setattr(handed_over, "_rows", lambda *all: asked.append(all[2]) or rows(*all))
    for new in ("11", "12", None):
        if new:
            arc(folder, new)
        helper("arc")
        farm = farm_of("arc", job("11"), job("12"))
    assert [one.grid for one in farm.jobs] == [GATEWAYS[arc][1]] * 2
    assert asked == [["11", "12"], ["12"], []]


def test_what_is_carried_over_is_what_a_first_run_finds(helper, farm_of, folder, state_dir):
    jobs, flags, grid = [job(str(n)) for n in range(10, 16)] + [job("16_1"), job("2")], [], ""

    def check():
        helper("arc", *flags)
        carried = farm_of("arc", *jobs, grid=grid)
        shutil.rmtree(state_dir)
        assert carried == farm_of("arc", *jobs, grid=grid)
        seen.append((carried.jobs, carried.problems))

    seen, paths = [], {n: arc(folder, str(n)) for n in range(10, 17)}
    put(paths[11], "localid=11\nsubject=/CN=Without a VO\n")
    put(paths[12].with_suffix(".description"), "")
    check()
    grid = "vos: {cms: }"
    jobs[1] = job("11", group="cms")
    check()
    jobs[1] = job("11", group="other")
    check()
    grid = "vos: {other: }"
    check()
    put(paths[12].with_suffix(".description"), "&(whole=now)")
    check()
    paths[13].unlink()
    check()
    jobs[4] = job("14", submit_time=SUBMITTED + 600)
    check()
    put(folder / "job.newer.local", "localid=16\nsubject=/CN=Newer\n").touch()
    check()
    flags = ["--description-bytes", "9"]
    check()
    shutil.rmtree(folder.with_name("handover"))
    put(paths[10], "localid=10\nsubject=/CN=Read anew\n")
    check()
    assert len(set(seen)) == len(seen)


def test_record_with_a_gap_is_reported_by_every_run(helper, farm_of, folder):
    put(arc(folder, "12").with_suffix(".description"), "")
    helper("arc")
    for _ in range(2):
        assert "job 12 lacks its description" in farm_of("arc", job()).problems[0].detail


def test_secrets_need_both_the_helpers_flag_and_the_setting(helper, farm_of, folder):
    put(arc(folder, "12").with_suffix(".description"), "&(environment=(A s3cret))")

    def shown(setting):
        (one,) = farm_of("arc", job(), grid=f"keep_secrets: {setting}").jobs
        return "s3cret" in one.grid.description

    helper("arc", "--keep-secrets")
    assert (shown(True), shown(False)) == (True, False)
    helper("arc")
    assert not shown(True)
    assert b"s3cret" not in next(folder.with_name("handover").iterdir()).read_bytes()


@pytest.mark.parametrize("swap", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_file_that_is_swapped_after_the_first_look(helper, farm_of, folder, swap, monkeypatch):
    path, real_open = gram(folder, "12"), os.open

    def late_open(name, *arguments, **options):
        if name == path.name:
            swap(path.rename(folder.with_name("elsewhere")), path)
        return real_open(name, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", late_open)
        assert helper("gram") == 0
    farm = farm_of("gram", job())
    assert (farm.jobs[0].grid, len(farm.problems)) == (None, 1)


def test_huge_file_and_odd_name_cost_only_themselves(helper, farm_of, folder):
    os.truncate(gram(folder, "11"), 2**40)
    put(gram(folder, "12").with_name(os.fsdecode(b"job.\xff")), "x")
    assert helper("gram") == 0
    farm = farm_of("gram", job("11"), job("12"))
    assert [one.grid for one in farm.jobs] == [None, GATEWAYS[gram][1]]
    assert "larger than the limit" in farm.problems[0].detail


def test_folder_that_cannot_be_read_costs_only_itself(helper, farm_of, folder, monkeypatch):
    gram(folder, "12"), (folder / "closed").mkdir()
    real_open = os.open

    def refusing_open(name, *arguments, **options):
        if name == "closed":
            raise PermissionError(13, "Permission denied")
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing_open)
    assert helper("gram") == 0
    farm = farm_of("gram", job())
    assert farm.jobs[0].grid == GATEWAYS[gram][1]
    assert "closed/job.*: Permission denied" in farm.problems[0].detail


def test_roots_file_in_a_users_folder_speaks_for_no_other_user(helper, farm_of, folder):
    require_root()
    os.chown(gram(folder, "12").parent, NOBODY, -1)
    helper("gram")
    assert farm_of("gram", job(user="ann")).jobs[0].grid is None


def test_credential_of_another_user_is_not_used(helper, farm_of, folder):
    require_root()
    os.chown(gram(folder, "12"), NOBODY, -1)
    helper("gram")
    farm = farm_of("gram", job(user="nobody"))
    assert farm.jobs[0].grid.subject is None
    assert "belongs to another user" in farm.problems[0].detail


@pytest.mark.parametrize("cut", [100, 300])
def test_damaged_credential_gives_no_subject(helper, farm_of, folder, cut):
    gram(folder, "12")
    text = (path := folder / ME / "ce/slurm.untagged.cred").read_text()
    end = text.index("-----END CERTIFICATE")
    path.write_text(text[: end - cut] + text[end:])
    helper("gram")
    assert farm_of("gram", job()).jobs[0].grid.subject is None


def test_it_writes_in_no_folder_that_others_may_write(helper, folder, capsys):
    (into := folder.with_name("handover")).mkdir()
    into.chmod(0o777)
    assert (helper("arc"), list(into.iterdir())) == (1, [])
    assert "another user may write it" in capsys.readouterr().err


@pytest.mark.parametrize(
    "expose",
    [
        lambda above: above.chmod(0o777),
        lambda above: require_root() or os.chown(above, NOBODY, -1),
        lambda above: above.symlink_to(above.rename(above.with_name("real"))),
    ],
)
def test_it_writes_below_no_folder_that_others_could_swap(folder, expose, capsys):
    (above := folder.with_name("home")).mkdir()
    expose(above)
    assert main(["--for", GROUP, "--into", str(above / "handover"), f"arc:{folder}"]) == 1
    assert (list(above.iterdir()), f"{above} is a link" in capsys.readouterr().err) == ([], True)


@pytest.mark.parametrize(
    "expose", [lambda path: path.chmod(0o666), lambda path: os.chown(path.parent, 1, -1)]
)
def test_users_file_that_another_could_have_made_names_no_job(helper, farm_of, folder, expose):
    require_root()
    os.chown(path := gram(folder, "12"), NOBODY, -1)
    expose(path)
    helper("gram")
    farm = farm_of("gram", job(user="nobody"))
    assert (farm.jobs[0].grid, "another user may" in farm.problems[0].detail) == (None, True)


def test_time_too_large_to_store_costs_nothing(helper, farm_of, folder, monkeypatch):
    arc(folder, "12")
    fstat = os.fstat
    with monkeypatch.context() as patch:
        # As tmpfs allows.
        patch.setattr(os, "fstat", lambda one: os.stat_result((*fstat(one)[:8], 2.0**63, 0)))
        assert helper("arc") == 0
    assert farm_of("arc", job()).jobs[0].grid == GATEWAYS[arc][1]


def flood(folder, count):
    """Another user's state files, in folders of their own."""
    require_root()
    for number in range(count):
        path = put(folder / f"flood{number % 2}/job.{number}", "x")
        os.chown(path, NOBODY, -1), os.chown(path.parent, NOBODY, -1)


def test_very_many_files_cost_only_their_owner(helper, farm_of, folder, monkeypatch):
    gram(folder, "12"), flood(folder, 40)
    monkeypatch.setattr("gisfarm.gateway_helper.gram.MAX_NAMES_PER_USER", 10)
    helper("gram")
    farm = farm_of("gram", job())
    assert (farm.jobs[0].grid, farm.problems) == (GATEWAYS[gram][1], ())
    assert farm_of("gram", job(user="nobody")).problems[0].public.endswith("skipped: 10")


def test_slow_files_delay_only_their_owner_and_not_for_ever(helper, farm_of, folder, monkeypatch):
    gram(folder, "12"), gram(folder, "13"), put(folder / "job.bad", "x"), flood(folder, 9)
    # One file of each user in a pass.
    monkeypatch.setitem(handover.SECONDS_PER_USER, "gram", 0)
    for _ in range(3):
        helper("gram")
    farm = farm_of("gram", job("12"), job("13"), job("14", user="nobody"))
    assert [one.grid for one in farm.jobs[:2]] == [GATEWAYS[gram][1]] * 2
    assert farm.problems[0].public.endswith("skipped: 4")


def test_subject_in_a_jobs_arguments_is_not_taken(helper, farm_of, folder):
    path = arc(folder, "12")
    put(path, "args=/bin/echo a\nsubject=/CN=Bob\n" + path.read_text("utf-8"))
    helper("arc")
    farm = farm_of("arc", job())
    assert (farm.jobs[0].grid, "two subjects" in farm.problems[0].detail) == (None, True)


def test_subject_that_gram_cuts_to_nothing_is_still_found(helper, farm_of, folder):
    path = gram(folder, "12")
    put(path, path.read_text("utf-8").replace("/O=Grid\n", "\n"))
    helper("gram")
    assert farm_of("gram", job()).jobs[0].grid == GATEWAYS[gram][1]


def test_helper_that_has_stopped_is_noticed(helper, farm_of, folder, monkeypatch):
    arc(folder, "12")
    helper("arc")
    with sqlite3.connect(next(folder.with_name("handover").iterdir())) as connection:
        connection.execute("UPDATE last_pass SET at = at - 86400")
    connection.close()
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    farm = farm_of("arc", job())
    assert farm.jobs[0].grid == GATEWAYS[arc][1]
    assert "gisfarm-gateways last wrote" in farm.problems[0].detail


@pytest.mark.parametrize(("stopped", "asked"), [(60, 0), (3600, 3600), (10**6, 23 * 3600)])
def test_ends_are_asked_for_again_once_the_helper_is_back(
    helper, farm_of, folder, monkeypatch, stopped, asked
):
    now = int(time.time())
    monkeypatch.setattr(time, "time", lambda: now - stopped)
    helper("arc")
    monkeypatch.setattr(time, "time", lambda: now)

    def seconds_asked_again():
        with monkeypatch.context() as patch:
            patch.setattr(os, "geteuid", lambda: NOBODY)
            farm = replace(farm_of("arc", job()), finished_jobs_kept_seconds=None)
        return now - Cursor(now, now).after(farm, now).complete_until

    assert (seconds_asked_again(), seconds_asked_again()) == (0, 0)
    helper("arc")
    assert (seconds_asked_again(), seconds_asked_again()) == (asked, 0)


def test_late_identity_replaces_the_vo_of_the_jobs_group():
    ended = FinishedJob(job(vo="cms"), "completed", end_time=SUBMITTED + 60)
    known = ended._replace(job=job(vo="atlas", grid=GATEWAYS[arc][1]))
    with open_history(load_settings(), create=True) as history:
        for one in (ended, known, ended):
            history.add([record_of("farm", "batch", one)])
        assert [one.vo for one in all_jobs(history, Selection(), "ended")] == ["atlas"]


def test_ci_does_not_pass_without_the_live_gateways(monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    with pytest.raises(pytest.UsageError, match="must run as root"):
        pytest_configure()
