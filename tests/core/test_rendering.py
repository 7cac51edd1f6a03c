import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.attributes import ATTRIBUTES
from gisfarm.config import Settings
from gisfarm.config.glue import GlueSettings
from gisfarm.errors import ConfigError
from gisfarm.ldif import parse_dn
from gisfarm.model import GPUModel, GridIdentity, Node, Queue, Reservation, Window
from gisfarm.model.waits import ExpectedStart
from gisfarm.schemas import template_files, translation
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import format_trees, tree_of
from tests.core.test_ldif import TEXT
from tests.support.samples import sample_farm, sample_job, sample_snapshot

TREE = tree_of(sample_snapshot(), "farm", Settings(), Renderer())


@pytest.fixture
def render(tmp_path):
    def render(template, **context):
        (tmp_path / "mine.j2").write_text(template)
        return Renderer(tmp_path).entry("mine.j2", **context)

    return render


@given(TEXT, TEXT, st.lists(TEXT, max_size=1))
def test_text_from_a_job_stays_one_value(local_id, name, hosts):
    entry = TREE.job_entry(sample_job(local_id, name=name, hosts=tuple(hosts)))
    plain = TREE.job_entry(sample_job(hosts=("n1",) if hosts else ()))
    assert parse_dn(entry.dn) == (("farmlocaljobid", local_id), *parse_dn(plain.dn)[1:])
    assert entry.attributes["farmJobName"] == (name,)
    assert entry.attributes.keys() == plain.attributes.keys()


@pytest.mark.parametrize(
    "line",
    [
        "a: {{ x }}",
        "a: {{ x | safe }}",
        "{% macro m(v) %}a: {{ v }}{% endmacro %}{{ m(x) }}",
        "{% set block %}{{ x }}{% endset %}a: {{ block }}",
        "{% autoescape false %}a: {{ x ~ '' }}{% endautoescape %}",
    ],
)
def test_a_template_cannot_forget_to_escape(line, render):
    assert render(f"dn: o=x\n{line}", x="fit\nb: forged").attributes == {"a": ("fit\nb: forged",)}


def test_unknown_and_empty_values_are_left_out_but_zero_is_not(render):
    template = "dn: o=x\na: {{ none }}\nb: x={{ '' }}\nc: {{ 0 }}\nd: {{ [] }}\ne: {{ false }}"
    assert render(template).attributes == {"c": ("0",), "e": ("FALSE",)}


def test_a_list_repeats_its_line_without_values_that_ldap_takes_as_equal(render):
    entry = render("dn: o=x\na: VO:{{ x }}\na: VO:k", x=["k", "K", "a  b", "a b", None])
    assert entry.attributes == {"a": ("VO:k", "VO:K", "VO:a b")}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("dn: o=x\na: {{ x.nope }}", "mine.j2:2: .*has no attribute 'nope'"),
        ("dn: o=x\n\n{% if %}", "mine.j2:3: Expected an expression"),
        ("dn: o=x\n{% include 'absent.j2' %}", "mine.j2:2: no template 'absent.j2'"),
        ("dn: o=x\na:: {{ x }}", "mine.j2: expected 'attribute: value'"),
        ("dn: o=x\n{{ x }}: b", "mine.j2: expected 'attribute: value'"),
        ("a: b", "comes before any 'dn:' line"),
        ("dn: o={{ none }}", "unknown or empty value"),
        ("", "must give one entry"),
    ],
)
def test_a_wrong_template_is_named(template, message, render):
    with pytest.raises(ConfigError, match=message):
        render(template, x="a\nb")


def test_a_site_adds_to_a_bundled_template(tmp_path):
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/job.ldif.j2").write_bytes(
        b'\xef\xbb\xbf{% include "bundled/farm/job.ldif.j2" %}\r\n'
        b"description: by {{ job.user }}\r\n"
    )
    tree = tree_of(sample_snapshot(), "farm", Settings(), Renderer(tmp_path))
    expected = {**TREE.job_entry(sample_job()).attributes, "description": ("by ann",)}
    assert tree.job_entry(sample_job()).attributes == expected
    assert tree.job_recipe != TREE.job_recipe


@pytest.mark.parametrize("personal_data", [True, False])
def test_personal_attributes_can_be_left_out(personal_data):
    booked = (Reservation("ann_1", "reserved", 1, 2, ("n",), 1, ("ann",), alias="reserved-1"),)
    farm = sample_farm(
        queues=(Queue("short", authorized_subjects=("/CN=Ann",)),), reservations=booked
    )
    tree = tree_of(sample_snapshot(farm), "farm", Settings(personal_data=personal_data), Renderer())
    job = sample_job(grid=GridIdentity("id", "/CN=Ann", "kelp", "[]"))
    job = job._replace(pending_detail="n3")
    names = {name for entry in (*tree.entries, tree.job_entry(job)) for name in entry.attributes}
    guarded = {attribute.name for attribute in ATTRIBUTES if attribute.privacy != "public"}
    names.update(tree.node_entry(Node("n", False, 1, 0, reason="ask ann")).attributes)
    assert names & guarded == (guarded if personal_data else set())


def test_each_window_is_one_value():
    windows = (Window.parse("20:00-6:00", "UTC"), Window.parse("sat 0:00-mon 0:00", "Asia/Tokyo"))
    farm = sample_farm(queues=(Queue("night", run_windows=windows),))
    queue = tree_of(sample_snapshot(farm), "farm", Settings(), Renderer()).entries[1]
    assert queue.attributes["farmRunWindow"] == (
        "20:00-06:00 UTC",
        "Sat 00:00-Mon 00:00 Asia/Tokyo",
    )


def test_without_personal_data_no_template_can_reach_any(tmp_path):
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/counts.ldif.j2").write_text("description: {{ jobmanager }}")
    settings = Settings(personal_data=False)
    root = tree_of(sample_snapshot(), "farm", settings, Renderer(tmp_path)).root
    assert "local_id='1'" in root.attributes["description"][0]
    assert "'ann'" not in root.attributes["description"][0]


def test_compiled_templates_are_reused_until_changed_or_damaged(tmp_path):
    template, cache = tmp_path / "mine.j2", tmp_path / "compiled"

    def value():
        renderer = Renderer(tmp_path, cache)
        entry = renderer.entry("mine.j2", x="1\n2")
        renderer.save_compiled()
        return entry.attributes["a"]

    template.write_text("dn: o=grid\na: old {{ x }}")
    assert value() == ("old 1\n2",)
    (stored,) = cache.iterdir()
    first = stored.stat().st_ino
    assert (value(), stored.stat().st_ino) == (("old 1\n2",), first)
    template.write_text("dn: o=grid\na: new {{ x }}")
    assert value() == ("new 1\n2",)
    stored.write_bytes(stored.read_bytes().replace(b"a: new", b"a: bad"))
    assert value() == ("new 1\n2",)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    renderer = Renderer(cache_folder=tmp_path / "file/compiled")
    assert renderer.entries("farm/site.ldif.j2", site="north")[-1].dn == "farmSiteName=north,o=grid"
    renderer.save_compiled()


@pytest.mark.parametrize("schema", ["farm", "glue2", "glue1"])
def test_translated_templates_give_what_jinja_gives(schema, tmp_path):
    gpus = (GPUModel("a100", 2, 1),)
    odd = sample_job(
        "7,+ é",
        name=" a\nb ",
        gpus=1,
        vo="kelp",
        pending_detail="n3",
        time_limit_seconds=60,
        grid=GridIdentity("id", "/CN=Ann", "kelp", "[]"),
        expected_start=ExpectedStart(1, 2, "plan"),
    )
    farm = sample_farm(
        jobs=(*sample_farm().jobs, odd),
        nodes=(
            Node("n1", True, 8, 6, gpus=2, free_gpus=1, gpu_models=gpus),
            Node("n2", False, 8, 0, gpus=2, gpu_models=gpus, reason="ask ann", since=5),
        ),
        reservations=(Reservation("ann_1", "reserved", 1, 2, ("n1",), 1, ("ann",), alias="r1"),),
        knows_reservations=True,
    )
    snapshots = [sample_snapshot(farm), sample_snapshot(name="silent", collected_at=None)]
    settings = Settings(glue=GlueSettings(activities=True))
    # As a site's own, they are all left to Jinja2.
    copied = replace(settings, templates=shutil.copytree(template_files.BUNDLED, tmp_path / "own"))
    ours, theirs = (list(format_trees(one, snapshots, [schema])) for one in (settings, copied))
    assert [sorted(one.split("\n")) for one in ours] == [sorted(one.split("\n")) for one in theirs]


def test_a_site_replaces_a_template_that_a_bundled_one_includes(tmp_path):
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/counts.ldif.j2").write_text("description: {{ jobs.total }} jobs\n")
    root = tree_of(sample_snapshot(), "farm", Settings(), Renderer(tmp_path)).root
    assert root.attributes["description"] == ("2 jobs",)


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """Renders text as a bundled template, in a run of its own."""
    for module in (template_files, translation):
        monkeypatch.setattr(module, "BUNDLED", tmp_path)

    def render(text, **context):
        (tmp_path / "ours.j2").write_text(f"dn: o=x\n{text}\n")
        renderer = Renderer(cache_folder=tmp_path / "compiled")
        entry = renderer.entry("ours.j2", **context)
        renderer.save_compiled()
        return entry.attributes

    return render


def test_a_translation_is_kept_until_its_template_changes(bundled, tmp_path):
    assert bundled("a: {{ x }}", x=1) == {"a": ("1",)}
    (stored,) = (tmp_path / "compiled").iterdir()
    first = stored.stat().st_ino
    assert (bundled("a: {{ x }}", x=2), stored.stat().st_ino) == ({"a": ("2",)}, first)
    assert bundled("b: {{ x }}", x=2) == {"b": ("2",)}


def test_what_a_translation_cannot_do_is_left_to_jinja(bundled):
    assert bundled("a: 1{% if x %}2{% endif %}", x=True) == {"a": ("12",)}
    assert bundled("a: {{ x.key }}", x={"key": 3}) == {"a": ("3",)}
    with pytest.raises(ConfigError, match=r"ours.j2:2: .*has no attribute 'nope'"):
        bundled("a: {{ x.nope }}", x=1)
