"""PBS and LSF, in the formats of their sources and manuals: no recording has a reservation."""

from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gisfarm.providers.base import Aliases
from gisfarm.providers.lsf.reservations import read_reservations
from gisfarm.runner import Result
from tests.lsf.cluster import Cluster
from tests.pbs.servers import Server, recorded, site, utc
from tests.slurm.support import CONFIG, collect_text

RSTAT = """\
Resv ID: R21.hub
Reserve_Name = alices-course
Reserve_Owner = alice@hub
reserve_state = RESV_CONFIRMED
reserve_start = Sat Dec 26 08:00:00 2026
reserve_end = Sat Dec 26 10:00:00 2026
queue = R21
Resource_List.ncpus = 3
Resource_List.place = free
resv_nodes = (wn1:ncpus=2:mem=1048576kb)+(wn1:ncpus=1)
Authorized_Users = alice@hub,bob
Variable_List = PBS_O_LOGNAME=alice,PBS_O_HOST=hub

Resv ID: S22.hub
reserve_state = RESV_DEGRADED
reserve_start = Mon Dec 28 08:00:00 2026
reserve_end = Mon Dec 28 09:00:00 2026
Resource_List.place = scatter:excl
resv_nodes = (wn2:ncpus=1)
Authorized_Groups = chemists
reserve_rrule = FREQ=WEEKLY;BYDAY=MO,WE;COUNT=6
reserve_index = 3
reserve_count = 6

Resv ID: M23.hub
reserve_state = RESV_CONFIRMED
reserve_start = Tue Jan 05 08:00:00 2027
reserve_end = Tue Jan 05 18:00:00 2027
resv_nodes = (wn1:ncpus=8)+(wn2:ncpus=8)

Resv ID: R24.hub
reserve_state = RESV_UNCONFIRMED

"""
BRSVS = """\
RSVID     TYPE  USER     NCPUS  RSV_HOSTS     TIME_WINDOW
alice#0   user  alice    0 / 6  node01:0 / 4  1/2/6/0-1/2/8/0
                                node02:0 / 2
chemists#0 group chemists -/4   node01:-/4    20:0-6:0 *
system#0  sys   system   4      node02:0/4    3:18:0-3:20:0 *
"""


def pbs(rstat):
    nodes = {name: {"resources_available__ncpus": 8} for name in ("wn1", "wn2")}
    server = site({"fast": {}}, nodes)
    server.answers["pbs_rstat -f"] = rstat
    return server


def test_pbs_advance_standing_and_maintenance_reservations():
    advance, standing, maintenance = pbs(RSTAT).collect().reservations
    span = utc("2026-12-26 08:00"), utc("2026-12-26 10:00")
    assert advance[:7] == ("R21.hub", "reserved", *span, ("wn1",), 3, ("alice", "bob"))
    assert (standing.cpus, str(standing.recurrence)) == (8, "every day Mon Wed 4 times (UTC)")
    assert (maintenance.kind, maintenance.cpus) == ("maintenance", 16)


@pytest.mark.parametrize("answer", [Result("", "cannot connect", 1), RSTAT[:300], "hello\n\n"])
def test_a_failure_of_pbs_rstat_is_not_an_empty_list(answer):
    farm = pbs(answer).collect()
    assert not farm.knows_reservations
    assert "reserved" in farm.problems[0].public


@pytest.mark.parametrize("answer", [Result("", "timed out", 1), "", "hello\n"])
def test_a_failure_of_scontrol_is_not_an_empty_list(answer):
    farm = collect_text(reservations=answer)
    assert (farm.knows_reservations, len(farm.problems)) == (False, 1)


def test_reservations_that_slurm_hides_are_unknown():
    config = f"{CONFIG}PrivateData = reservations\n"
    assert collect_text(config=config).knows_reservations
    assert not collect_text(config=config, id="ann\n").knows_reservations


def test_the_recorded_dedicated_time():
    text = recorded("openpbs/sched_priv/dedicated_time")
    files = {"/var/spool/pbs/sched_priv/dedicated_time": text}
    farm = Server("openpbs", files=files, zone="Europe/Rome").collect()
    (one,) = farm.reservations
    assert one[1:4] == ("maintenance", utc("2027-03-10 07:00"), utc("2027-03-10 17:00"))
    executing = {queue.name for queue in farm.queues if not queue.routes_to}
    assert set(one.stopped_queues) == {name for name in executing if not name.startswith("ded")}
    assert not Server("openpbs", files=files, now="2027-03-11 00:00").collect().reservations


def test_lsf_reservations():
    cluster = Cluster().as_ibm()
    cluster.answers["brsvs -w"] = BRSVS
    once, daily, weekly = cluster.collect().reservations
    span = utc("2027-01-02 06:00"), utc("2027-01-02 08:00")
    assert once[:7] == ("alice#0", "reserved", *span, ("node01", "node02"), 6, ("alice",))
    assert daily[2:4] == (utc("2026-12-25 20:00"), utc("2026-12-26 06:00"))
    assert (weekly.kind, weekly.start) == ("maintenance", utc("2026-12-30 18:00"))
    assert [one.recurrence.hours for one in (daily, weekly)] == [24, 168]
    cluster.answers["brsvs -w"] = "No reservation found\n"
    assert cluster.collect().knows_reservations


def test_anonymized_reservations_keep_their_shape_and_lose_their_names():
    def shapes(reservations):
        return [(*one[1:4], one.cpus, one.recurrence) for one in reservations]

    text = pbs(RSTAT).provider().anonymize(("pbs_rstat", "-f"), RSTAT, Aliases())
    before, after = (shapes(pbs(one).collect().reservations) for one in (RSTAT, text))
    # The second has all of a node that is called otherwise here.
    assert after[::2] == before[::2]
    assert after[1][-1] == before[1][-1]
    other = Cluster().as_ibm().provider.anonymize(("brsvs", "-w"), BRSVS, Aliases())
    before, after = (shapes(read_reservations(one, 10**9, "UTC")[0]) for one in (BRSVS, other))
    assert after == before
    for word in ("alice", "bob", "chemists", "hub", "wn1", "node01"):
        assert word not in text + other


@given(st.from_regex(r"[0-9]{1,5}([/:][0-9]{1,5}){1,5}-[0-9/:]{1,20}", fullmatch=True))
@example("9" * 25 + ":0-6:0")
def test_any_window_of_lsf_is_read_or_refused(window):
    with suppress(ValueError):
        found, _ = read_reservations(f"RSVID\na user a 1 h:0/1 {window}\n", 10**9, "UTC")
        assert all(one.end > 10**9 for one in found)
