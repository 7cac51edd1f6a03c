"""Small farms as entries, for tests that need no batch system."""

import time

from gisfarm.ldif import Entry, escape_dn_value
from tests.support.command import wait_for

ALICE = "/DC=org/DC=example/CN=Alice Smith"
ASA = "/DC=org/O=Fjord, Inc./CN=Åsa (test) *"


def stamp(seconds_from_now=0):
    return time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + seconds_from_now))


def child(parent, kind, naming, name, **attributes):
    given = {"objectClass": kind, naming: name, **attributes}
    values = {key: one if isinstance(one, list) else [str(one)] for key, one in given.items()}
    return Entry(f"{naming}={escape_dn_value(name)},{parent}", values)


def site_entries(site, age=0):
    """The site and its jobmanager, whose data is valid for an hour after it was collected."""
    top = child("o=grid", "farmSite", "farmSiteName", site)
    times = {"farmCollectedAt": stamp(-age), "farmValidUntil": stamp(3600 - age)}
    name = "ce/jobmanager-slurm"
    return [
        top,
        child(top.dn, "farmJobManager", "farmJobManagerID", name, farmHealth="ok", **times),
    ]


def queue_entry(jobmanager, name, **attributes):
    usual = {
        "farmQueueStatus": "production",
        "farmTotalCPUs": 16,
        "farmFreeCPUs": 4,
        "farmUsedCPUs": 12,
        "farmValidUntil": jobmanager.attributes["farmValidUntil"],
    }
    return child(jobmanager.dn, "farmQueue", "farmQueueName", name, **{**usual, **attributes})


def job_entry(queue, local_id, state="running", **attributes):
    usual = {
        "farmJobState": state,
        "farmJobQueue": queue.attributes["farmQueueName"],
        "farmLocalUser": "alice",
        "farmSubmitTime": "20010909014640Z",
    }
    return child(queue.dn, "farmJob", "farmLocalJobID", local_id, **{**usual, **attributes})


def farm(site="north", age=0):
    """Two queues, of which `long` is restricted, and four jobs."""
    top, jobmanager = site_entries(site, age)
    short = queue_entry(
        jobmanager, "short", farmMaxWallClockTime=3600, farmRunningJobs=1, farmIdleJobs=2
    )
    long = queue_entry(
        jobmanager,
        "long",
        farmRestricted="TRUE",
        farmAuthorizedUser=[ALICE, ASA],
        farmAuthorizedVO="kelp",
    )
    grid = {"farmGridUser": ALICE, "farmGridJobID": "gsiftp://ce/1", "farmJDL": "[\nx = 1;\n]"}
    jobs = [
        job_entry(short, "9", farmJobName="fit", farmCPUs=12, farmExecHost=["n1", "n2"], **grid),
        job_entry(
            short, "10", "idle", farmPendingReason="Priority", farmJobQueue=["long", "short"]
        ),
        job_entry(short, "7_[1,3]", "idle", farmPendingReason="Priority", farmLocalUser="bob"),
        job_entry(long, "11", "held", farmPendingReason="Dependency", farmJobName="refit (2)*"),
    ]
    return [top, jobmanager, short, long, *jobs]


def change_queues(site, index, dns, numbers):
    """Make one change at `site` for each number, and wait until the last is in `index`."""
    change = "dn: {}\nchangetype: modify\nreplace: farmFreeCPUs\nfarmFreeCPUs: {}\n\n"
    site.modify("".join(change.format(dns[number % len(dns)], number) for number in numbers))
    wait_for(lambda: index.search(f"(farmFreeCPUs={numbers[-1]})", "1.1"))
