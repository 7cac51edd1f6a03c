from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.errors import ConfigError
from gisfarm.model import AccessList, Farm, GridIdentity, Node, Problem, Queue
from gisfarm.schemas.glue.checkup import check_glue
from gisfarm.schemas.glue.names import distinct_ids
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of
from tests.glue.conftest import assert_keys_resolve, entries_in, of_class
from tests.support.command import CHECKOUT, gisfarm
from tests.support.samples import sample_farm, sample_job, sample_snapshot

RECORDINGS = sorted(
    str(index.parent.relative_to(CHECKOUT))
    for pattern in ("tests/recordings/*/commands.tsv", "gisfarm/demo/**/commands.tsv")
    for index in CHECKOUT.glob(pattern)
)
EVERYTHING = """
site: Århus, T2
glue: {activities: true, subjects: true, outbound_network: true}
grid:
  mapfile: map
  vos: {atlas: , vo.example.org: {users: '*'}}
  scratch: .
  storage_elements: [se.example.org, SE.example.org, 'a,b+c']
  applications: [gcc/13.2, ROOT, root, blåbær]
  queues: {short: {applications: CUDA}}
"""
AWKWARD_QUEUES = ("gpu", "GPU", "kø", "k\\xC3\\xB8", "a,b+c=(d)*", "my dn: x", "gpu:atlas", ":<")


@pytest.fixture(autouse=True)
def mapfile(tmp_path):
    lines = '"/CN=José" ann\n"/CN=Bob  B" bob\n"/cn=bob b" bob\n"/CN=Bob B" bob\n'
    (tmp_path / "map").write_text(lines, encoding="utf-8")


def awkward_snapshot():
    queues = tuple(Queue(name, node_names=("n1",)) for name in AWKWARD_QUEUES)
    ids = ("7_[1,3]", "8+0", "9[2].srv")
    jobs = tuple(sample_job(one, queue=name) for one, name in zip(ids, AWKWARD_QUEUES[1:]))
    problems = (Problem("line one\ndn: o=forged"),)
    return sample_snapshot(sample_farm(queues=queues, jobs=jobs, problems=problems), site="Å, T2")


def share_and_ce(ldif):
    entries = entries_in(ldif)
    return of_class(entries, "GLUE2ComputingShare")[0], of_class(entries, "GlueCE")[0]


def with_queue(**fields):
    return sample_snapshot(sample_farm(queues=(Queue("short", node_names=("n1",), **fields),)))


@pytest.mark.parametrize("config", ["", EVERYTHING], ids=["defaults", "everything"])
@pytest.mark.parametrize("recording", RECORDINGS)
def test_recording_loads_under_the_official_schemas(plain_server, configure, recording, config):
    configure(config)
    schemas = ("--schema", "glue2", "--schema", "glue1")
    done = gisfarm("ldif", "--replay", CHECKOUT / recording, *schemas, expect=None)
    assert done.returncode in (0, 3), done.stderr
    plain_server.load(done.stdout)
    entries = plain_server.everything()
    assert_keys_resolve(entries)
    assert of_class(entries, "GLUE2ComputingShare")
    assert of_class(entries, "GlueCE")


@pytest.mark.parametrize("level", ["top", "site"])
def test_awkward_names_load_and_stay_apart(plain_server, render, level):
    config = EVERYTHING.replace("glue: {", f"glue: {{level: {level}, ")
    plain_server.load(render(config, awkward_snapshot()))
    entries = plain_server.everything()
    assert_keys_resolve(entries)
    shares = of_class(entries, "GLUE2ComputingShare")
    assert {one["GLUE2ComputingShareMappingQueue"][0] for one in shares} == set(AWKWARD_QUEUES)
    assert len(of_class(entries, "GlueCE")) == len(AWKWARD_QUEUES)


@pytest.mark.parametrize(
    "snapshot",
    [
        sample_snapshot(
            Farm("pbs", sees_all_jobs=False),
            collected_at=None,
            valid_until=None,
            failure=Problem("qstat failed"),
        ),
        sample_snapshot(
            Farm(
                "lsf",
                queues=(Queue("bare"), Queue("q", node_names=("n",))),
                nodes=(Node("n", True, None, None),),
                knows_rules=False,
                sees_all_jobs=False,
            )
        ),
    ],
)
def test_unknown_values_are_left_out(plain_server, render, snapshot):
    ldif = render(EVERYTHING, snapshot)
    plain_server.load(ldif)
    assert_keys_resolve(entries_in(ldif))
    for word in ("Jobs:", "None", "9999", "MemorySize", "RAMSize", "WallTime", "ResponseTime"):
        assert word not in ldif


def test_units(render):
    limits = {"max_wall_seconds": 5459, "max_cpu_seconds": 30, "max_memory_mb": 2048}
    snapshot = with_queue(**limits, estimated_wait_seconds=0, worst_wait_seconds=900)
    share, ce = share_and_ce(render("", snapshot))
    in_share = ("MaxWallTime", "MaxCPUTime", "MaxMainMemory", "FreeSlots")
    in_share += ("EstimatedAverageWaitingTime", "EstimatedWorstWaitingTime")
    found = [int(share[f"GLUE2ComputingShare{name}"][0]) for name in in_share]
    assert found == [5459, 30, 2048, 6, 0, 900]
    in_ce = ("PolicyMaxWallClockTime", "PolicyMaxCPUTime")
    in_ce += ("StateEstimatedResponseTime", "StateWorstResponseTime")
    assert [int(ce[f"GlueCE{name}"][0]) for name in in_ce] == [90, 1, 0, 900]
    assert share["GLUE2EntityCreationTime"] == ["2026-12-25T12:00:00Z"]
    assert share["GLUE2EntityValidity"] == ["600"]


def test_scratch_is_in_gigabytes(render):
    entries = entries_in(render("", with_queue(scratch_path="/scratch", scratch_free_mb=100_000)))
    (manager,) = of_class(entries, "GLUE2ComputingManager")
    assert manager["GLUE2ComputingManagerWorkingAreaFree"] == ["104"]
    assert of_class(entries, "GlueSubCluster")[0]["GlueSubClusterWNTmpDir"] == ["/scratch"]


@pytest.mark.parametrize(
    ("fields", "state", "health"),
    [
        ({}, "production", "ok"),
        ({"failure": Problem("squeue failed", "ann's job")}, "production", "warning"),
        ({"failure": Problem("squeue failed"), "expired": True}, "closed", "unknown"),
    ],
)
def test_stale_data_changes_the_serving_state(render, fields, state, health):
    ldif = render("grid: {vos: {atlas: }}", sample_snapshot(**fields))
    states = [line.split()[1] for line in ldif.split("\n") if "ServingState:" in line]
    statuses = [line.split()[1] for line in ldif.split("\n") if "GlueCEStateStatus:" in line]
    assert (states, statuses) == ([state] * 5, [state.title()] * 4)
    assert f"GLUE2EndpointHealthState: {health}\n" in ldif
    assert "ann" not in ldif


def test_alike_nodes_are_one_environment_and_counted_once(render):
    nodes = (
        Node("n1", True, 8, 8, 16010, architecture="x86_64", operating_system="AlmaLinux 9.4"),
        Node("n2", False, 8, 8, 16000, architecture="x86_64", operating_system="AlmaLinux 9.4"),
    )
    entries = entries_in(
        render("grid: {applications: gcc/13}", sample_snapshot(sample_farm(nodes=nodes)))
    )
    (environment,) = of_class(entries, "GLUE2ExecutionEnvironment")
    names = "Platform OSFamily OSName OSVersion MainMemorySize TotalInstances UnavailableInstances"
    found = [environment[f"GLUE2ExecutionEnvironment{name}"][0] for name in names.split()]
    assert found == ["amd64", "linux", "almalinux", "9.4", "16000", "2", "1"]
    (application,) = of_class(entries, "GLUE2ApplicationEnvironment")
    assert application["GLUE2ApplicationEnvironmentAppName"] == ["gcc"]
    assert application["GLUE2ApplicationEnvironmentAppVersion"] == ["13"]


def test_an_application_is_offered_only_by_its_queues(render):
    entries = entries_in(render("grid: {queues: {short: {applications: CUDA}}}"))
    (application,) = of_class(entries, "GLUE2ApplicationEnvironment")
    where = set(application["GLUE2ApplicationEnvironmentExecutionEnvironmentForeignKey"])
    offers = {
        share["GLUE2EntityName"][0]: bool(where & set(share["GLUE2ShareResourceForeignKey"]))
        for share in of_class(entries, "GLUE2ComputingShare")
    }
    assert offers == {"short": True, "long": False}


def test_queue_that_admits_nobody_does_not_look_open(render):
    snapshot = with_queue(access=(AccessList("user", ((True, "root"),)),))
    ldif = render("grid: {mapfile: map}", snapshot)
    assert {line.split()[1] for line in ldif.split("\n") if "Rule:" in line} == {"NONE"}
    assert ldif.count("Rule: NONE") == 3


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("", False),
        ("glue: {subjects: true}", True),
        ("glue: {subjects: true}\npersonal_data: false", False),
    ],
)
def test_subjects_are_named_only_on_request(render, config, named):
    ldif = render(f"grid: {{mapfile: map}}\n{config}")
    assert ("GLUE2PolicyRule: DN:/CN=Bob" in ldif) == named
    assert ("GlueCEAccessControlBaseRule: /CN=Jos\\xC3\\xA9\n" in ldif) == named
    assert ("CN=" in ldif) == named


def test_activities_are_an_option_and_have_no_owner(render):
    identity = GridIdentity("secret-id", "/CN=secret", "atlas", "secret")
    fields = {"user": "secret", "name": "secret", "cpus": 4, "wall_seconds": 60, "grid": identity}
    snapshot = sample_snapshot(sample_farm(jobs=(sample_job("1", "running", **fields),)))
    assert "Activit" not in render("", snapshot)
    ldif = render("glue: {activities: true}", snapshot)
    (activity,) = of_class(entries_in(ldif), "GLUE2ComputingActivity")
    assert activity["GLUE2ComputingActivityUsedTotalWallTime"] == ["240"]
    assert "secret" not in ldif


@pytest.mark.parametrize("schema", ["glue2", "glue1"])
def test_each_jobmanager_has_one_root_of_its_own(configure, schema):
    settings = load_settings(configure(EVERYTHING))
    one, other = (
        tree_of(sample_snapshot(name=name), schema, settings, Renderer()) for name in ("a", "b")
    )
    assert (one.parents, one.root.dn != other.root.dn) == (other.parents, True)
    below = [*one.entries[1:], *one.job_entries(sample_farm().jobs)]
    assert all(entry.dn.endswith(f",{one.root.dn}") for entry in below)


def test_job_recipe_follows_the_ids_but_not_the_time(configure):
    def recipe(glue="", **fields):
        settings = load_settings(configure(f"glue: {{activities: true, {glue}}}"))
        return tree_of(
            replace(sample_snapshot(), **fields), "glue2", settings, Renderer()
        ).job_recipe

    assert recipe() == recipe(collected_at=1, expired=True) != recipe("share_id: 'x:{queue}'")


def test_ids_are_configurable(render):
    ldif = render("""
        glue:
          service_id: '{site}.{lrms}'
          endpoint_id: endpoint
          endpoint_url: 'https://{host}:8443/ce'
          share_id: '{host}:{queue}'
          ce_id: '{host}:8443/cream-{lrms}-{queue}'
    """)
    assert_keys_resolve(entries_in(ldif))
    share, ce = share_and_ce(ldif)
    assert share["GLUE2ShareID"] == ["ce.example.org:short"]
    assert share["GLUE2ShareServiceForeignKey"] == ["SITE.slurm"]
    assert "GLUE2ShareEndpointForeignKey" not in share
    assert ce["GlueCEUniqueID"] == ["ce.example.org:8443/cream-slurm-long"]
    assert "GLUE2EndpointURL: https://ce.example.org:8443/ce\n" in ldif


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("glue: {share_id: fixed}", "must hold {queue}"),
        ("glue: {service_id: '{queue}'}", "the placeholders here are"),
        ("glue: {service_id: 'a,b'}", "only ASCII"),
        ("glue: {endpoint_url: ce.example.org}", "expected a URL"),
        ("glue: {service_id: x}\njobmanagers: [{provider: pbs}, {provider: lsf}]", "would share"),
    ],
)
def test_bad_ids_are_refused(render, config, cause):
    with pytest.raises(ConfigError, match=cause):
        render(config)


@given(st.dictionaries(st.text(max_size=3), st.text("aA", max_size=2)))
def test_ids_differ_whatever_the_case_and_the_order(wanted):
    ids = distinct_ids(wanted)
    assert len({one.lower() for one in ids.values()}) == len(wanted)
    assert ids == distinct_ids(dict(reversed(wanted.items())))


def test_doctor_speaks_of_glue_only_where_it_is_published(configure):
    assert not list(check_glue(load_settings(configure(""))))
    (finding,) = check_glue(load_settings(configure("schemas: glue2")))
    assert (finding.level, "glue.location.country" in finding.message) == ("ok", True)


def test_endpoint_that_admits_named_subjects_does_not_look_closed(render):
    entries = entries_in(render("grid: {mapfile: map}\nglue: {subjects: true}"))
    (policy,) = of_class(entries, "GLUE2AccessPolicy")
    assert list(policy["GLUE2PolicyRule"]) == ["DN:/CN=Bob B", "DN:/CN=José", "DN:/cn=bob b"]


def test_long_list_of_subjects_has_no_rules_that_ldap_takes_for_one(plain_server, render, tmp_path):
    names = ["Jos\u00e9", "Jose\u0301", *range(1001)]
    (tmp_path / "map").write_text("".join(f"/CN={name} ann\n" for name in names), encoding="utf-8")
    plain_server.load(render("grid: {mapfile: map}\nglue: {subjects: true}"))
    (policy,) = of_class(plain_server.everything(), "GLUE2AccessPolicy")
    assert len(policy["GLUE2PolicyRule"]) == 1002


@pytest.mark.parametrize(
    ("host_type", "platform", "family"),
    [
        ("linux", "UNDEFINEDVALUE", "linux"),
        ("LINUX_ARM64", "arm64", "linux"),
        ("X86_64", "amd64", "UNDEFINEDVALUE"),
        ("UNKNOWN", "UNDEFINEDVALUE", "UNDEFINEDVALUE"),
    ],
)
def test_platform_is_a_processor(render, host_type, platform, family):
    nodes = (Node("n", True, 4, 4, 8000, architecture=host_type),)
    farm = Farm("lsf", queues=(Queue("q", node_names=("n",)),), nodes=nodes)
    (found,) = of_class(entries_in(render("", sample_snapshot(farm))), "GLUE2ExecutionEnvironment")
    assert list(found["GLUE2ExecutionEnvironmentPlatform"]) == [platform]
    assert list(found["GLUE2ExecutionEnvironmentOSFamily"]) == [family]
