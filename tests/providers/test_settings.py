"""Settings that a provider declares for itself."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import pytest

from gisfarm import Provider, load_settings, setting
from gisfarm.config.reference import commented_yaml
from gisfarm.errors import ConfigError
from gisfarm.providers.pbs.settings import PbsSettings


@dataclass(frozen=True)
class PoolQueue:
    slots: Optional[int] = setting(None, "How many slots it has.", example="8")


@dataclass(frozen=True)
class PoolSettings:
    queues: dict[str, PoolQueue] = setting(dict, "The pool's queues.")


class PoolProvider(Provider):
    program = "poolq"
    settings_class = PoolSettings


@pytest.fixture
def jobmanager(configure, monkeypatch):
    plugins = {"pool": f"{__name__}:PoolProvider", "broken": "no_such_module:Provider"}
    monkeypatch.setattr("gisfarm.config.providers.plugins", lambda: plugins)
    return lambda text: load_settings(configure(f"jobmanagers:\n- {text}")).jobmanagers[0]


def test_each_provider_gets_its_own_section_or_the_defaults(jobmanager):
    both = jobmanager("{pool: {queues: {big: {slots: 8}}}, PBS: {home: /pbs}}")
    assert both.section(PoolSettings) == PoolSettings({"big": PoolQueue(8)})
    assert both.section(PbsSettings) == PbsSettings(home=Path("/pbs"))
    assert jobmanager("{provider: pool, pool: }").section(PoolSettings) == PoolSettings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pool: {queues: {big: {slots: many}}}", ":2: jobmanagers.pool.queues.big.slots: 'many'"),
        ("pol: {}", "jobmanagers.pol: unknown key; did you mean 'pool'?"),
        ("pbs: {hom: /pbs}", "did you mean 'home'?"),
        ("provider_sections: []", "unknown key"),
        ("broken: {}", "the provider 'broken' (no_such_module:Provider) cannot be loaded"),
    ],
)
def test_mistakes_are_named(jobmanager, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        jobmanager(text)


def test_init_describes_them(jobmanager):
    text = commented_yaml({})
    assert all(line in text for line in ("#pool:", "#slots: 8", "#pbs:", "#job_history: true"))
