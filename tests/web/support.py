"""A real `gisfarm serve`, a real browser, and a farm for them. All work outside pytest too."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.error
import urllib.request

from gisfarm.config import load_settings
from gisfarm.config.settings import Settings
from gisfarm.history.store import open_history
from gisfarm.schemas.farm import build_tree
from gisfarm.schemas.renderer import Renderer
from tests.support.command import GISFARM
from tests.support.samples import sample_snapshot

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


class Served:
    """`gisfarm serve` on a free port."""

    def __init__(self, *options, env=None):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*GISFARM, "serve", "--port", "0", *options],
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line.startswith("The dashboard is at "), self.stop()
        self.url = line.split()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        assert "Traceback" not in (printed := self.stop()), printed

    def stop(self):
        """Returns what it printed on standard error."""
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()
        self._errors.seek(0)
        return self._errors.read()

    def get(self, path, **headers):
        """The status and the text."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            answer = opener.open(urllib.request.Request(self.url + path, headers=headers))
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode()

    def json(self, path):
        return json.loads(self.get(f"api/{path}")[1])


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not installed"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


def fresh_snapshot(farm=None, age=0, **fields):
    collected = int(time.time()) - age
    return sample_snapshot(farm, collected_at=collected, valid_until=collected + 3600, **fields)


def entries_of(snapshot):
    """What `publish` would write below o=grid."""
    settings = Settings()
    tree = build_tree(snapshot, settings, Renderer(None))
    yield from (*tree.parents[1:], *tree.entries, *tree.node_entries())
    yield from map(tree.job_entry, snapshot.farm.jobs)


def store_history(records, settings=None):
    with open_history(settings or load_settings(), create=True) as history:
        history.add(list(records))


def figures(page):
    """The tiles of a page, by label."""
    tiles = page.locator(".tile").all()
    return {one.locator("dt").inner_text(): one.locator(".figure").inner_text() for one in tiles}
