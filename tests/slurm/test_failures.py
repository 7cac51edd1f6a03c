import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.errors import CollectionError
from gisfarm.runner import Result
from tests.slurm.support import (
    ACCOUNTING,
    CONFIG,
    accounted,
    association,
    collect_text,
    job,
    node,
    partition,
    qos,
    text_provider,
)

GOOD = {
    "squeue": job("1", NodeList="n[1-2]") + job("2_[1-3]", State="FAILED"),
    "config": ACCOUNTING + "AccountingStorageEnforce = associations,limits\n",
    "partitions": partition(QoS="q", Nodes="n[1-2]", MaxMemPerCPU=10, MaxTime="1:00"),
    "nodes": node(Gres="gpu:2", GresUsed="gpu:1(IDX:0)", RealMemory=100),
    "qos": qos("q", GrpJobs=1, MaxWall="00:30:00", MaxTRESMins="cpu=100", MaxTRES="mem=10G"),
    "associations": association("a", ParentName="b") + association("a", "ann", MaxTRES="cpu=2"),
    "sacct": accounted("3") + accounted("3.batch", MaxRSS="10K"),
}
ESSENTIAL = {
    "squeue": "`squeue",
    "config": "show config`",
    "partitions": "show partition`",
    "nodes": "show node`",
}


@pytest.mark.parametrize("command", ESSENTIAL)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda good: Result(good, "", 1),
        lambda good: Result("", "slurm_load_jobs error: Socket timed out", 0),
        lambda good: Result(good, "squeue: error: Protocol authentication error", 0),
        lambda good: good[:-5],
        lambda good: "<html>502 Bad Gateway</html>\n",
    ],
    ids=["exit code", "error and exit 0", "error after output", "cut off", "garbage"],
)
def test_a_bad_answer_is_a_failure_that_names_its_command(command, spoil):
    with pytest.raises(CollectionError) as failure:
        collect_text(**{**GOOD, command: spoil(GOOD[command])})
    assert ESSENTIAL[command] in failure.value.public_message
    assert "ann" not in failure.value.public_message


@pytest.mark.parametrize("command", ["config", "partitions", "nodes"])
def test_silence_is_not_an_empty_farm(command):
    with pytest.raises(CollectionError, match=ESSENTIAL[command]):
        collect_text(**{command: ""})


@pytest.mark.parametrize("output", ["Welcome\n" + job(), "2 mails\n" + job(), job()[:60] + job()])
def test_text_around_the_jobs_is_a_failure(output):
    with pytest.raises(CollectionError, match="unknown shape"):
        collect_text(squeue=output)


@pytest.mark.parametrize(
    "remark",
    ['squeue: error: The option "X" is defunct, please remove it', "Authorized use only"],
)
def test_remarks_on_standard_error_do_no_harm(remark):
    assert len(collect_text(squeue=Result(job(), remark, 0)).jobs) == 1


def test_a_backup_controller_is_enough():
    ping = Result("Slurmctld(primary) at a is DOWN\nSlurmctld(backup) at b is UP\n", "", 1)
    assert len(collect_text(ping=ping, squeue=job()).jobs) == 1


@given(st.sampled_from(sorted(GOOD)), st.data())
def test_damaged_output_never_crashes(command, data):
    good = GOOD[command]
    start = data.draw(st.integers(0, len(good)))
    end = start + data.draw(st.integers(0, 12))
    damage = data.draw(st.text("0159-:,[]|=_+%./ \nG²٣", max_size=8))
    with contextlib.suppress(CollectionError):
        farm = collect_text(0, **{**GOOD, command: good[:start] + damage + good[end:]})
        assert all(one.queues and one.local_id for one in farm.jobs)


@pytest.mark.parametrize(
    ("user", "config", "sees_all"),
    [
        ("root", CONFIG, True),
        ("slurm", CONFIG, True),
        ("ann", CONFIG, False),
        ("ann", ACCOUNTING, False),
        ("bo", ACCOUNTING, True),
    ],
)
def test_private_jobs(user, config, sees_all):
    provider = text_provider(
        config=config + "PrivateData = jobs,usage\n",
        id=f"{user}\n",
        admin_levels="ann|None\nbo|Operator\n",
        sacct="",
    )
    farm = provider.collect()
    assert (farm.sees_all_jobs, not farm.problems) == (sees_all, sees_all)
    assert [finding.level for finding in provider.checkup()] == ["ok" if sees_all else "critical"]


def test_checkup_warns_of_a_short_memory():
    _, warning = text_provider(config=CONFIG + "MinJobAge = 10 sec\n").checkup()
    assert "MinJobAge" in warning.remedy
