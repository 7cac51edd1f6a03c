import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Every module under support/ may define fixtures.
pytest_plugins = [
    f"tests.support.{file.stem}" for file in sorted(Path(__file__).parent.glob("support/[a-z]*.py"))
]
# These take minutes and use no Python of the tests', so they run only when named, as by bin/test.
collect_ignore = ["packages"]
pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    if os.environ.get("CI") and os.geteuid():
        raise pytest.UsageError("CI must run as root, or the tests of live gateways are skipped")


@pytest.fixture(autouse=True)
def state_dir(tmp_path, monkeypatch):
    """Keep each test away from the real configuration and state."""
    empty = tmp_path / "empty.yaml"
    empty.touch()
    monkeypatch.setenv("GISFARM_CONFIG", str(empty))
    # Without one, Slurm's commands would look for a controller in the DNS.
    monkeypatch.setenv("SLURM_CONF", str(empty))
    monkeypatch.setenv("GISFARM_STATE_DIR", str(tmp_path / "state"))
    # readline sets it in pytest, whose workers would then cut tables to that width.
    monkeypatch.delenv("COLUMNS", raising=False)
    return tmp_path / "state"
