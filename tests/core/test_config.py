import codecs
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import Settings, load_settings
from gisfarm.config.reference import commented_yaml, describe
from gisfarm.config.settings import keep_parsed
from gisfarm.config.values import parse_duration, parse_megabytes
from gisfarm.config.yaml_reader import read_section
from gisfarm.errors import ConfigError
from tests.support.command import gisfarm

SAMPLE = """\
site: Forlì
jobmanagers:
  - provider: slurm
    gram_version: 1.10
    queues:
      GPU: {max_wall_time: 12:00:00, max_memory: 4GB}
      no: {hide: yes}
      007: {priority: 010}
"""


def read(text):
    return read_section(Settings, text, Path("/etc/site.yaml"))


def test_values_mean_what_the_admin_meant():
    (jobmanager,) = read(SAMPLE).jobmanagers
    assert jobmanager.gram_version == "1.10"
    assert jobmanager.queues["GPU"].max_wall_time == 43200
    assert jobmanager.queues["GPU"].max_memory == 4096
    assert jobmanager.queues["no"].hide is True
    assert jobmanager.queues["007"].priority == 10


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\n\n").encode(),
        SAMPLE.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("cp1252"),
        SAMPLE.replace("site", "Site").replace("gram_version", "GRAM-Version").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "site.yaml").write_bytes(saved)
    settings = load_settings(tmp_path / "site.yaml")
    assert (settings.site, settings.jobmanagers) == ("Forlì", read(SAMPLE).jobmanagers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site: A\nvaldity: 5m", "site.yaml:2: valdity: unknown key; did you mean 'validity'?"),
        ("ldap:\n  ulr: x", "site.yaml:2: ldap.ulr: unknown key; did you mean 'url'?"),
        ("\nvalidity: soon", "site.yaml:2: validity: 'soon': expected a duration"),
        ("validity: 12:00", "could be hours or minutes"),
        ("validity: 0", "must be a second or more"),
        ("jobmanagers: {timeout: 30d}", "at most a day"),
        (
            "\njobmanagers: {provider: lfs}",
            "yaml:2: jobmanagers.provider: 'lfs': there is no provider",
        ),
        ("jobmanagers: {environment: {A=B: x}}", "not the name of a variable"),
        ("site: A\nsite: B", "site.yaml:2: site: is given twice"),
        ("site: [A]", "site.yaml:1: site: expected one value"),
        ("ldap: x", "site.yaml:1: ldap: expected 'key: value' lines"),
        ("ldap:\n\turl: x", "site.yaml:2: not valid YAML"),
        ("schemas: glue3", "expected one of farm, glue2, glue1"),
        ("version: 2", "site.yaml:1: version: '2': expected one of 1"),
        ("jobmanagers: [{provider: pbs}, {provider: pbs}]", "two are called jobmanager-pbs"),
        ("jobmanagers: {queues: {q: {run_windows: 25:00-3:00}}}", "25:00 is not a time of day"),
        ("jobmanagers: {timezone: Mars/Olympus}", "unknown time zone"),
        ("jobmanagers: {prefix: 'ssh \"head'}", "No closing quotation"),
        ("site: \x01", "site.yaml:1: not a text file"),
        ("site: " + "[" * 21 + "]" * 21, "nested deeper than the limit of 20"),
        pytest.param("site: " + "[" * 50_000, "nest", id="very-deep"),
        ("ldap: &loop {<<: *loop}", "expected 'key: value' lines"),
    ],
)
def test_an_error_names_the_place_and_the_cause(text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(text)


def test_aliases_cannot_multiply_a_small_file():
    windows = "[" + "'1:00-2:00', " * 400 + "]"
    queues = ", ".join(f"q{n}: *q" for n in range(400))
    with pytest.raises(ConfigError, match="more values than the limit"):
        read(f"jobmanagers: {{queues: {{a: &q {{run_windows: {windows}}}, {queues}}}}}")


def test_merge_keys_and_relative_paths():
    settings = read(
        "templates: mine\njobmanagers:\n- &a {provider: pbs, timeout: 5}\n- {<<: *a, name: second}"
    )
    assert settings.templates == Path("/etc/mine")
    assert [(one.name, one.timeout) for one in settings.jobmanagers] == [(None, 5), ("second", 5)]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("10m", 600), ("1h30m", 5400), ("2 Days", 172800), ("7-00:00:00", 604800),
     ("131:05:09", 471909), ("1.5h", 5400)],
)  # fmt: skip
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_sizes():
    assert [parse_megabytes(text) for text in ("2048", "512MB", "4g", "1.5 TiB")] == [
        2048, 512, 4096, 1572864,
    ]  # fmt: skip


def test_the_order_in_which_files_are_found(tmp_path, monkeypatch):
    for name in ("flag.yaml", "variable.yaml", ".config/gisfarm/gisfarm.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"site: {Path(name).stem}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GISFARM_CONFIG", str(tmp_path / "variable.yaml"))
    assert load_settings(tmp_path / "flag.yaml").site == "flag"
    assert load_settings().site == "variable"
    monkeypatch.delenv("GISFARM_CONFIG")
    assert load_settings().site == "gisfarm"


def test_a_wrong_missing_or_huge_file_exits_with_2(configure, tmp_path):
    file = configure("sight: A")
    assert f"{file}:1: sight: unknown key; did you mean 'site'?" in gisfarm("ldif", expect=2).stderr
    assert "No such file" in gisfarm("-c", tmp_path / "absent", "ldif", expect=2).stderr
    configure("#" * 2_000_000)
    assert "larger than the limit" in gisfarm("ldif", expect=2).stderr


def leaves(settings, path=()):
    for setting in settings:
        if setting.shape == "value":
            yield (*path, setting.name), setting
        else:
            key = ("NAME",) if setting.shape == "mapping" else ()
            yield from leaves(setting.children, (*path, setting.name, *key))


@pytest.mark.parametrize(("path", "setting"), list(leaves(describe())))
def test_every_setting_has_help_and_a_value_that_reads(path, setting):
    assert setting.help
    text = setting.default or setting.example
    assert text, f"{path} needs an example"
    for key in reversed(path):
        text = f"{{{key}: {text}}}"
    try:
        read(text)
    except ConfigError as error:
        # A section may need a second setting with this one; the value itself must be right.
        assert f"{'.'.join(path)}: '" not in str(error)
        assert "YAML" not in str(error)


def test_the_commented_file_sets_only_what_it_is_given():
    assert read(commented_yaml({})) == Settings()
    given = {"provider": "pbs", "path": ["/opt/my pbs"], "environment": {"A": "x: #y"}}
    (jobmanager,) = read(commented_yaml({"jobmanagers": [given]})).jobmanagers
    assert (jobmanager.path, jobmanager.environment) == ((Path("/opt/my pbs"),), {"A": "x: #y"})


WORDS = ["site", "ldap", "jobmanagers", "queues", "validity", "timezone", "path", "<<", "~", "1"]
PUNCTUATION = [": ", "\n", "  ", "- ", "[", "]", "{", "}", ",", "&a ", "*a ", "? ", "!!x ", '"']


@given(st.lists(st.sampled_from(WORDS + PUNCTUATION) | st.text(max_size=3), max_size=30))
def test_any_text_gives_settings_or_an_error_with_its_line(pieces):
    try:
        assert isinstance(read("".join(pieces)), Settings)
    except ConfigError as error:
        assert re.match(r"/etc/site.yaml:\d+: ", str(error))


@pytest.mark.parametrize(
    "text",
    [
        "a, b",
        "a,b,",
        "a b",
        "a; b",
        "'a, b'",
        "[a b]",
        "[a, b, ~]",
        "\n  - a, b",
        "|\n    a\n    b",
    ],
)
def test_a_list_of_hosts_however_it_is_typed(text):
    assert read(f"grid:\n  storage_elements: {text}").grid.storage_elements == ("a", "b")


def test_lists_whose_items_may_hold_blanks():
    settings = read(
        "schemas: farm GLUE2\n"
        "jobmanagers:\n"
        "  - path: /opt/a b:/opt/c, /opt/d /opt/e\n"
        "    queues:\n"
        "      a: {operating_system: ['Linux, by Us']}\n"
        "      b:\n"
        "        operating_system: AlmaLinux 9, Debian 12\n"
        "        run_windows: 20:00-06:00, Sat 00:00-Mon 00:00\n"
    )
    (jobmanager,) = settings.jobmanagers
    assert settings.schemas == ("farm", "glue2")
    assert list(map(str, jobmanager.path)) == ["/opt/a b", "/opt/c", "/opt/d", "/opt/e"]
    assert jobmanager.queues["a"].operating_system == ("Linux, by Us",)
    assert jobmanager.queues["b"].operating_system == ("AlmaLinux 9", "Debian 12")
    assert jobmanager.queues["b"].run_windows == ("20:00-06:00", "Sat 00:00-Mon 00:00")


def test_a_wrong_item_of_a_list_on_one_line_is_named():
    with pytest.raises(ConfigError, match=r"site\.yaml:2: schemas: 'glue3'"):
        read("\nschemas: farm, glue3")


def test_a_comma_that_cuts_a_value_in_braces_is_refused():
    with pytest.raises(ConfigError, match=r"environment\.b: has no value"):
        read("jobmanagers: [{environment: {HOSTS: a,b}}]")
    assert read("jobmanagers: [{environment: {X: ''}}]").jobmanagers[0].environment == {"X": ""}


@pytest.mark.parametrize("section", ["history: {retention: %s}", "monitor: {keep: %s}"])
def test_months_are_never_taken_for_minutes_where_that_deletes_data(section):
    with pytest.raises(ConfigError, match="minutes or months; write 6min or 180d"):
        read(section % "6m")
    settings = read(section % "6min")
    assert 360 in (settings.history.retention, settings.monitor.keep)


def test_a_closed_system_folder_is_an_error_and_not_the_defaults(tmp_path, monkeypatch):
    monkeypatch.delenv("GISFARM_CONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("gisfarm.config.settings.SYSTEM_FILE", tmp_path / "gisfarm.yaml")
    assert load_settings().source is None
    # Root may enter any folder.
    monkeypatch.setattr("os.access", lambda *_: False)
    with pytest.raises(ConfigError, match=r"gisfarm\.yaml: cannot be read"):
        load_settings()


@pytest.mark.parametrize("names_folder", [False, True])
def test_a_file_is_parsed_once_until_it_changes(names_folder, tmp_path, monkeypatch):
    file = tmp_path / "site.yaml"
    text = SAMPLE.replace("site:", "site: &name") + "host: *name\n"
    if names_folder:
        monkeypatch.delenv("GISFARM_STATE_DIR")
        text += f"state_dir: '{tmp_path}/own' # here\n"
    file.write_text(text, encoding="utf-8")
    first = load_settings(file)
    keep_parsed(first)
    with monkeypatch.context() as without_parser:
        without_parser.setitem(sys.modules, "gisfarm.config.yaml_parser", None)
        assert load_settings(file) == first
    file.write_text(text.replace("Forlì", "Forlà"), encoding="utf-8")
    assert load_settings(file).site == "Forlà"
