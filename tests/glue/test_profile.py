"""What EGI's profile and the pilot factories need of the trees."""

import pytest
import yaml

from gisfarm.config import load_settings
from gisfarm.errors import ConfigError
from gisfarm.model import GridIdentity, Node, Queue
from gisfarm.model.nodes import GPUModel
from gisfarm.schemas.glue.checkup import check_glue, check_offers
from tests.glue.conftest import (
    assert_keys_resolve,
    assert_meets_the_profile,
    entries_in,
    manual_settings,
    of_class,
)
from tests.support.command import CHECKOUT, gisfarm
from tests.support.samples import sample_farm, sample_job, sample_snapshot

DEMO = CHECKOUT / "gisfarm/demo/recording"


def shares_in(ldif):
    return {
        one["GLUE2EntityName"][0]: {
            name.removeprefix("GLUE2ComputingShare"): values[0] if len(values) == 1 else values
            for name, values in one.items()
        }
        for one in of_class(entries_in(ldif), "GLUE2ComputingShare")
    }


def test_the_manuals_settings_leave_nothing_missing(plain_server, configure):
    settings = manual_settings()
    settings["jobmanagers"][0]["queues"]["*"].update(offer=True, cpus_per_socket=8)
    settings["grid"]["gateways"] = [{"type": "spool", "path": "."}]
    configure(yaml.safe_dump(settings))
    ldif = gisfarm("ldif", "--replay", DEMO, "--schema", "glue2", "--schema", "glue1", expect=None)
    plain_server.load(ldif.stdout)
    assert_meets_the_profile(plain_server.everything())
    assert_keys_resolve(plain_server.everything())
    assert "GlueCECapability: CPUScalingReferenceSI00=3800\n" in ldif.stdout


def as_dirac_reads(share):
    """Processors of a pilot, CPUs of the queue, and minutes of CPU and wall-clock time."""
    cpu, wall = (int(share.get(name, 86400)) // 60 for name in ("MaxCPUTime", "MaxWallTime"))
    scale = 60 if cpu in (12, 24, 36, 48, 168) else 1
    cores = int(share.get("MaxSlotsPerJob", 1)), int(share.get("MaxRunningJobs", 10000))
    return (*cores, cpu * scale, wall * scale)


@pytest.mark.parametrize(
    ("limits", "read"),
    [
        ({"max_wall_seconds": 1800}, (16, 16, 30, 30)),
        ({"max_wall_seconds": 48 * 60}, (16, 16, 47, 48)),
        ({"max_wall_seconds": 7200, "max_cpu_seconds": 3600, "max_job_cpus": 1}, (1, 16, 60, 120)),
        ({"max_wall_seconds": 7200, "max_cpu_seconds": 86400}, (16, 16, 120, 120)),
        ({"max_job_nodes": 1, "max_running_jobs": 3}, (8, 3, 16666666, 16666666)),
    ],
)
def test_dirac_reads_a_queues_true_cores_and_time(render, limits, read):
    farm = sample_farm(queues=(Queue("short", node_names=("n1", "n2"), **limits),))
    assert as_dirac_reads(shares_in(render("", sample_snapshot(farm)))["short"]) == read


def test_slots_are_counted_by_queue_vo_and_origin(render):
    grid = GridIdentity("id", "/CN=Ann", "atlas")
    jobs = (
        sample_job("1", "running", cpus=4, grid=grid),
        sample_job("2", "running", cpus=2),
        sample_job("3", "idle", cpus=8, grid=grid),
        sample_job("4", "held", cpus=1),
        sample_job("5", "running", "long", cpus=1),
    )
    for personal_data in ("true", "false"):
        config = f"personal_data: {personal_data}\ngrid: {{vos: {{atlas: }}}}"
        ldif = render(config, sample_snapshot(sample_farm(jobs=jobs)))
        names = ("UsedSlots", "RequestedSlots", "LocalRunningJobs", "LocalWaitingJobs")
        counts = {key: [int(one[name]) for name in names] for key, one in shares_in(ldif).items()}
        assert (counts["short"], counts["short_atlas"]) == ([6, 9, 1, 1], [4, 8, 0, 0])
        assert "SlotsUsedByGridJobs: 4\nGLUE2ComputingManagerSlotsUsedByLocalJobs: 3\n" in ldif


def test_gpus_sockets_and_benchmarks_follow_the_nodes(render):
    with_gpus = Node("g", True, 8, 8, 16000, 2, 1, gpu_models=(GPUModel("a100", 2, 1),), sockets=2)
    farm = sample_farm(
        nodes=(Node("n1", True, 8, 8, 16000, sockets=1), with_gpus),
        queues=(Queue("short", node_names=("n1",)), Queue("long", node_names=("g",), swap_mb=500)),
    )
    config = (
        "glue: {benchmark: {hs06: 10}}\njobmanagers: [{queues: {long: {benchmark: {hs06: 20}}}}]"
    )
    ldif = render(config, sample_snapshot(farm))
    entries, long = entries_in(ldif), shares_in(ldif)["long"]
    assert long["GLUE2EntityOtherInfo"] == ["TotalGPUs=2", "FreeGPUs=1", "MaxGPUsPerJob=2"]
    assert (long["MaxMainMemory"], long["MaxVirtualMemory"]) == ("16000", "16500")
    scores = {
        one["GLUE2BenchmarkExecutionEnvironmentForeignKey"][0]: one["GLUE2BenchmarkValue"][0]
        for one in of_class(entries, "GLUE2Benchmark")
    }
    assert (scores[long["ExecutionEnvironmentForeignKey"]], len(scores)) == ("20", 2)
    for line in ("GPUModel=a100", "TotalPhysicalCPUs: 3", "Cores=4,Benchmark=20-HEP-SPEC06"):
        assert f"{line}\n" in ldif


def test_doctor_names_what_an_egi_site_lacks(configure):
    config = "schemas: glue2\nsite: S\nglue: {grids: EGI, location: {latitude: 0, longitude: 0}}"
    settings = load_settings(configure(config))
    findings = [*check_glue(settings), *check_offers(settings, "jobmanager-slurm", sample_farm())]
    warned = " ".join(one.message for one in findings if one.level == "warning")
    for key in ("contacts", "location.country", "web", "endpoint_version", "benchmark (for long, "):
        assert f"glue.{key}" in warned
    assert "cpus_per_socket" in warned
    assert "latitude" not in warned


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("location: {latitude: 95}", "degrees from -90 to 90"),
        ("location: {longitude: '5,32'}", "such as 60.39"),
        ("contacts: {general: 'a@example.org, b@example.org'}", "one mail address"),
        ("benchmark: {hs06: 0}", "above 0"),
        ("web: www.example.org", "https://"),
    ],
)
def test_bad_site_settings_are_refused(configure, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load_settings(configure(f"glue: {{{text}}}"))


def test_the_sites_entries_follow_the_settings_but_spare_other_publishers(directory, configure):
    def publish(glue, host="a"):
        configure(f"site: S\nhost: {host}\nschemas: [glue2, glue1]\nglue: {{{glue}}}")
        gisfarm("publish", "--replay", DEMO)
        names = ("GLUE2DomainWWW", "GLUE2ContactDetail", "GlueSiteWeb")
        found = [one for base in ("o=glue", "o=grid") for one in directory.search(base=base)]
        return sorted(one.attributes[name][0] for one in found for name in names if name in one[1])

    assert publish("") == []
    described = ["http://x.example.org"] * 2 + ["mailto:a@example.org"]
    assert publish("web: 'http://x.example.org', contacts: {general: a@example.org}") == described
    assert publish("activities: true", host="b") == described
    assert publish("contacts: {security: b@example.org}") == ["mailto:b@example.org"]
    activities = directory.search("(objectClass=GLUE2Activity)", base="o=glue", anonymous=True)
    assert {one[1]["GLUE2ComputingActivityOwner"][0] for one in activities} == {"CONFIDENTIAL"}
