"""The grid is offered what the CE serves, at the CE's address."""

import json
from pathlib import Path

import pytest

from gisfarm.cli import main
from gisfarm.config import arc, load_settings
from gisfarm.config.endpoints import endpoint_of
from gisfarm.directory.differences import compare_with_directory, compare_with_ledger
from gisfarm.directory.ledger import Digester
from gisfarm.directory.readback import ReadBack
from gisfarm.ldif import format_entry
from gisfarm.model import Queue
from gisfarm.model.changes import JobChanges, NodeChanges
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of
from tests.glue.conftest import entries_in, of_class
from tests.support.command import CHECKOUT, gisfarm
from tests.support.samples import sample_farm, sample_job, sample_snapshot

ARC_CONF = Path(__file__).with_name("arc.conf")
DEMO = CHECKOUT / "gisfarm/demo/recording"
ALL_TREES = "host: head\nschemas: [farm, glue2, glue1]\n"


def offered(ldif):
    """The queues that are watched, and those that all three trees offer."""
    entries = entries_in(ldif)
    queues = {one["farmQueueName"][0]: one for one in of_class(entries, "farmQueue")}
    names = {name for name, one in queues.items() if "farmContactString" in one}
    assert names == {name for name, one in queues.items() if "farmOffered" not in one}
    assert names == {one["GlueCEName"][0] for one in of_class(entries, "GlueCE")}
    assert names == {one["GLUE2EntityName"][0] for one in of_class(entries, "GLUE2Share")}
    return set(queues), names


def test_a_hidden_partition_is_watched_and_offered_only_on_request(slurm, configure):
    configure(ALL_TREES)
    watched, names = offered(gisfarm("ldif").stdout)
    assert watched - names == {"secret"}
    configure(ALL_TREES + "jobmanagers: [{queues: {'*': {offer: false}, 's*t': {offer: true}}}]")
    ldif = gisfarm("ldif").stdout
    assert offered(ldif) == (watched, {"short", "secret"})
    assert "GLUE2ComputingManagerTotalSlots: 32\n" in ldif


def test_glue_has_no_job_of_a_queue_that_is_not_offered(configure):
    own = "jobmanagers: [{queues: {long: {offer: false}}}]\nglue: {activities: true}\n"
    settings = load_settings(configure(own))
    ldif = gisfarm("ldif", "--replay", DEMO, "--schema", "glue2", "--schema", "glue1").stdout
    assert ("ActivityQueue: short" in ldif, "long" in ldif) == (True, False)

    queues = (Queue("short"), Queue("long", is_offered=False))
    tree = tree_of(sample_snapshot(sample_farm(queues=queues)), "glue2", settings, Renderer(None))
    digests = {entry.dn: Digester()(entry.attributes) for entry in tree.entries}
    hidden = sample_job(queue="long")
    both = hidden._replace(queues=("long", "short"))

    def sent(**jobs):
        changes = compare_with_ledger(tree, digests, digests, JobChanges(**jobs), NodeChanges())
        return [(one[0], one[2].get("GLUE2ComputingActivityQueue")) for one in changes.below]

    assert sent(added=[hidden]) == sent(removed=[hidden]) == []
    assert sent(changed=[(hidden, both)]) == [("add", ("short",))]
    assert sent(changed=[(both, hidden)]) == [("delete", None)]
    found = ReadBack(
        format_entry(one).strip() for one in (*tree.entries, *tree.job_entries([both]))
    )
    assert not list(
        compare_with_directory(tree, digests, [hidden._replace(local_id="2"), both], found).below
    )


def test_a_queue_is_withdrawn_even_while_slurm_is_silent(slurm, directory, configure):
    configure(ALL_TREES + "jobmanagers: [{provider: slurm}]")
    gisfarm("publish")
    own = "{provider: slurm, prefix: 'false', queues: {long: {offer: no}}}"
    configure(f"{ALL_TREES}jobmanagers: [{own}]")
    watched, names = offered(gisfarm("ldif", expect=3).stdout)
    assert watched - names == {"secret", "long"}


def test_contacts_ids_and_match_follow_from_the_url_alone(directory, configure):
    url = "https://ce.example.org:8443/arex"
    queues = "jobmanagers: [{queues: {gpu: {offer: no}}}]"
    configure(f"{ALL_TREES}glue: {{endpoint_url: '{url}'}}\n{queues}")
    gisfarm("publish", "--replay", DEMO)
    ce_id = "ce.example.org:8443/nordugrid-slurm-long"
    (ce,) = directory.search(f"(GlueCEUniqueID={ce_id})")
    assert ce.attributes["GlueCEInfoContactString"] == [url]
    assert ce.attributes["GlueCEInfoHostName"] == ["ce.example.org"]
    share = "urn:ogf:ComputingShare:ce.example.org:jobmanager-slurm:long"
    assert directory.search(f"(GLUE2ShareID={share})", base="o=glue")
    jdl = f'Requirements = other.GlueCEUniqueID == "{ce_id}" || other.GlueCEName == "gpu";'
    answer = json.loads(gisfarm("match", "-", "--json", "--explain", input=jdl).stdout)
    assert [(one["queue"], one["contact"]) for one in answer if "reasons" not in one] == [
        ("long", url)
    ]
    (gpu,) = [one for one in answer if one["queue"] == "gpu"]
    assert gpu["contact"] is None
    assert [one["found"] for one in gpu["reasons"]] == ["the site does not offer it to the grid"]


@pytest.mark.parametrize(
    ("config", "contact", "wanted"),
    [
        ("", None, ("gram", "head:2119/jm", "head", 2119)),
        ("", "ce:2811/x", ("gram", "ce:2811/x", "ce", 2811)),
        ("", "https://ce/arex", ("arc", "https://ce/arex", "ce", 443)),
        ("glue: {endpoint_url: 'gram://ce:21/{lrms}'}", None, ("gram", "ce:21/pbs", "ce", 21)),
        ("glue: {endpoint_url: 'condor://ce'}", None, ("htcondor-ce", "condor://ce", "ce", 9619)),
        ("grid: {gateways: [{type: arc, path: .}]}", None,
         ("arc", "https://head:443/arex", "head", 443)),
    ],
)  # fmt: skip
def test_the_endpoint_is_set_once(configure, config, contact, wanted):
    found = endpoint_of(load_settings(configure(f"host: head\n{config}")), "jm", "pbs", contact)
    assert (found.type, found.contact, found.host, found.port) == wanted


@pytest.fixture
def init(tmp_path):
    def run(text, status=0):
        conf, file = tmp_path / "arc.conf", tmp_path / "made.yaml"
        conf.write_bytes(text if isinstance(text, bytes) else text.encode())
        assert main(["init", str(file), "--provider", "slurm", "--arc-conf", str(conf)]) == status
        return load_settings(file) if file.exists() else None

    return run


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", " # a note\r\n")])
def test_init_reads_arc_conf(init, encoding, newline):
    settings = init(ARC_CONF.read_text("utf-8").replace("\n", newline).encode(encoding))
    glue, (own,), (gateway,) = settings.glue, settings.jobmanagers, settings.grid.gateways
    assert (settings.site, settings.host) == ("FJORD-T2", "ce.example.org")
    assert glue.endpoint_url == "https://ce.example.org:8443/arex"
    assert (gateway.type, gateway.path) == ("arc", Path("/srv/arc/control"))
    offers = {name: one.offer for name, one in own.queues.items()}
    assert offers == {"*": False, "short": True, "long": True}
    assert list(settings.grid.vos) == ["atlas", "ops"]
    assert (glue.benchmark.hepscore23, own.benchmark_of("long").hs06) == (15.2, 12.26)
    assert (glue.location.place, glue.location.latitude) == ("Tromsø", 69.65)
    assert (glue.inbound_network, glue.outbound_network) == (False, True)


def test_init_has_arcs_defaults_and_finds_the_systems_file(tmp_path, monkeypatch):
    monkeypatch.setattr(arc, "SYSTEM_FILE", tmp_path / "arc.conf")
    arc.SYSTEM_FILE.write_text(
        "[common]\nhostname=ce\n[lrms]\nlrms=slurm\n[arex]\n[arex/ws]\n[queue:q]\n"
    )
    main(["init", str(tmp_path / "made.yaml"), "--provider", "slurm"])
    settings = load_settings(tmp_path / "made.yaml")
    assert endpoint_of(settings, "jm", "slurm", None).url == "https://ce:443/arex"
    assert settings.grid.gateways[0].path == Path("/var/spool/arc/jobstatus")
    arc.SYSTEM_FILE.write_text("[lrms]\nlrms = fork\n[arex]\n[queue:fork]\n")
    main(["init", str(tmp_path / "made.yaml"), "--provider", "slurm", "--force"])
    assert load_settings(tmp_path / "made.yaml").jobmanagers[0].queues == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid-manager]\n[queue/short]", "arc.conf: has no [arex] block"),
        ("[arex]", "arc.conf: has no [queue:NAME] block"),
        ("[arex]\n[queue:short", "arc.conf:2: expected a block"),
        ("[queue:q]\n[arex]\ncontroldir=$EXEC{pwd}", "arc.conf:3: controldir: '$EXEC{pwd}': can"),
        ("[queue:q]\n[arex]\ncontroldir=$VAR{controldir}", "arc.conf:3: controldir"),
        ("[queue:q]\n[arex]\n[arex/ws]\nwsurl=ce:443", "arc.conf:4: wsurl: 'ce:443': expected"),
    ],
)  # fmt: skip
def test_init_names_the_fault_in_arc_conf_and_writes_nothing(init, capfd, text, cause):
    assert init(text, status=1) is None
    assert cause in capfd.readouterr().err
