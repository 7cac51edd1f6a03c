import contextlib
import grp
import pwd

import pytest

from gisfarm.config import load_settings
from gisfarm.cycle.backlog import Cursor
from gisfarm.cycle.last_good import LastGood, LastGoodFile
from gisfarm.errors import StateError
from gisfarm.grid import add_grid_information
from gisfarm.grid.cache import Cache
from tests.support.samples import sample_farm, sample_snapshot

GROUPS = {"atlas": (9001, []), "cms": (9002, []), "gpu": (9003, ["ann"]), "physics": (9004, [])}
USERS = {"atlas001": 9001, "atlas002": 9001, "atlasprd": 9001, "cms01": 9002, "ann": 9004}


@pytest.fixture
def completed(configure):
    """`completed(yaml, **farm_fields)` is the sample farm with its grid information."""

    def complete(config, **fields):
        settings = load_settings(configure(config))
        return farm_of_a_run(settings, sample_snapshot(sample_farm(**fields)))

    return complete


def farm_of_a_run(settings, snapshot):
    """As in `publish`, a run has the cache and the stored farm of the one before."""
    cache, file = Cache(settings.state_path, snapshot.id), LastGoodFile(settings.state_path, "lab")
    earlier = (last := file.load()) and last.snapshot.farm
    snapshot = add_grid_information(settings, snapshot, cache, earlier)
    cache.save()
    with contextlib.suppress(StateError):
        file.save(LastGood(snapshot, "serial", "slurm", Cursor(0, 0)))
    return snapshot.farm


class NameService:
    """Stands in for NSS, since tests may not add users. sssd has `lists` false by default."""

    def __init__(self):
        self.lists, self.questions = True, 0
        self.users = {
            name: pwd.struct_passwd((name, "x", 7000 + at, gid, "", "/", ""))
            for at, (name, gid) in enumerate(USERS.items())
        }
        self.groups = {name: grp.struct_group((name, "x", *rest)) for name, rest in GROUPS.items()}

    def getpwall(self):
        return list(self.users.values()) * self.lists

    def getgrall(self):
        return list(self.groups.values()) * self.lists

    def getpwnam(self, name):
        self.questions += 1
        return self.users[name]

    def getgrnam(self, name):
        return self.groups[name]

    def getgrgid(self, gid):
        return {group.gr_gid: group for group in self.groups.values()}[gid]


@pytest.fixture
def name_service(monkeypatch):
    service = NameService()
    monkeypatch.setattr("gisfarm.grid.users.pwd", service)
    monkeypatch.setattr("gisfarm.grid.users.grp", service)
    return service
