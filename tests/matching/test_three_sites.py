"""A live Slurm and recordings of PBS and LSF, each with its own directory, under one index."""

import json

from tests.support.command import CHECKOUT, wait_for

RECORDINGS = {"pbs": "openpbs", "lsf": "volclava"}
JDL = """
Executable = "fit.sh";  // two days, wherever the most CPUs are free
Requirements = other.GlueCEPolicyMaxWallClockTime >= 2 * 24 * 60;
Rank = other.GlueCEStateFreeCPUs;
CpuNumber = 2;
"""


def publish(sites, name):
    if name == "slurm":
        sites[name].gisfarm("publish", "--provider", "slurm")
    else:
        recording = CHECKOUT / "tests/recordings" / RECORDINGS[name]
        sites[name].gisfarm("publish", "--replay", recording)


def queues_in(directory, site):
    entries = directory.search("(objectClass=farmQueue)", anonymous=True)
    return {entry.dn: entry.attributes for entry in entries if f"farmSiteName={site}," in entry.dn}


def wait_until_replicated(index, sites, name):
    published = queues_in(sites[name], name)
    assert published
    wait_for(lambda: queues_in(index, name) == published)


def test_a_job_is_matched_across_sites_and_a_site_comes_back(own_slurm, directories):
    sites = {name: directories(name, f"site: {name}\n") for name in ("slurm", *RECORDINGS)}
    replicas = [{"site": name, "url": site.url, "jobs": True} for name, site in sites.items()]
    index = directories("index", json.dumps({"directory": {"replicate": replicas}}))
    for name in sites:
        publish(sites, name)
        wait_until_replicated(index, sites, name)

    def match(*options):
        done = index.gisfarm("match", "-", "--ldap", index.url, "--json", *options, input=JDL)
        return json.loads(done.stdout)

    def ranking():
        return [(one["site"], one["queue"], one["rank"]) for one in match()]

    others = [
        # It routes to `long`.
        ("pbs", "submit", 11),
        ("pbs", "nolimits", 7),
        ("pbs", "long", 4),
        ("lsf", "idle", 3),
        ("lsf", "a_very_long_parallel_queue_name", 1),
    ]
    assert ranking() == [("slurm", "long", 64), *others]

    job_id = own_slurm.submit("-p", match()[0]["queue"], "-n", "2", "-t", "2-0")
    own_slurm.wait_for_state(job_id, "RUNNING")
    publish(sites, "slurm")
    wait_until_replicated(index, sites, "slurm")
    (job,) = wait_for(
        lambda: json.loads(
            index.gisfarm("jobs", "--ldap", index.url, "--site", "slurm", "--json").stdout
        )
    )
    assert (job["id"], job["state"], job["user"]) == (str(job_id), "running", None)
    assert ranking() == [("slurm", "long", 62), *others]

    # The site goes down while its data has only a moment to live.
    sites["pbs"].configure("site: pbs\nvalidity: 1\n")
    publish(sites, "pbs")
    wait_until_replicated(index, sites, "pbs")
    sites["pbs"].stop()
    wait_for(lambda: ranking() == [("slurm", "long", 62), *others[3:]])
    reasons = [one["reasons"] for one in match("--explain") if one["site"] == "pbs"]
    assert {first["clause"] for first, *_ in reasons} == {"validity"}

    # It returns with an empty database, and without one of its queues.
    sites["pbs"].wipe()
    sites["pbs"].configure(
        "site: pbs\njobmanagers: [{provider: pbs, queues: {long: {hide: true}}}]"
    )
    sites["pbs"].start()
    publish(sites, "pbs")
    wait_until_replicated(index, sites, "pbs")
    assert ranking() == [("slurm", "long", 62), *others[:2], *others[3:]]
