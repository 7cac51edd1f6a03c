"""Renders Jinja2 templates, written as LDIF, into entries.

Jinja2 would add 25% to the instructions of a run with 1,000 jobs, mostly by its import. So the
bundled templates are translated into plain Python, which is kept between runs. Jinja2 renders the
site's own, and those that cannot be translated.
"""

from __future__ import annotations

import contextlib
import marshal
import sys
import zlib
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from gisfarm import __version__
from gisfarm.errors import ConfigError, StateError
from gisfarm.ldif import Entry
from gisfarm.schemas.template_files import BUNDLED, TemplateFiles
from gisfarm.schemas.values import FILTERS, add_value, dn_of, joined
from gisfarm.state import load_disposable, save_disposable

if TYPE_CHECKING:
    from gisfarm.schemas.jinja import JinjaRenderer

_Render = Callable[[dict[str, object]], list[Entry]]
_TRANSLATIONS_FILE = "bundled"
# All that translated code refers to.
_NAMES = {"Entry": Entry, "add_value": add_value, "dn_of": dn_of, "joined": joined, **FILTERS}


class Renderer:
    """Templates get the filters `time` (GeneralizedTime) and `iso_time`, for epoch seconds,
    and `verbatim`, for a list of distinct texts that is to be neither checked nor copied.

    A line with an unknown or empty value is left out, and a line with a list is repeated for
    each item. A file in the site's folder replaces the bundled one of the same name, which it
    can still include as `bundled/<name>`. Compiled templates are kept in `cache_folder`.
    """

    def __init__(self, site_folder: Path | None = None, cache_folder: Path | None = None) -> None:
        self.files = TemplateFiles(site_folder)
        self._cache_folder = cache_folder
        self._ready: dict[str, _Render] = {}
        self._started_jinja: JinjaRenderer | None = None
        self._translations: dict[str, tuple[CodeType, list[str]] | None] = {}
        self._has_new_translations = False
        if cache_folder and (
            stored := load_disposable(cache_folder / _TRANSLATIONS_FILE, self._version)
        ):
            self._translations = marshal.loads(stored)

    def entries(self, name: str, **context: object) -> list[Entry]:
        """Render a template that holds any number of entries, each from its `dn:` line on."""
        render = self._ready.get(name) or self._prepare(name)
        try:
            return render(context)
        except ConfigError:
            raise
        except Exception:
            # Jinja2 can tell the file and the line.
            return self._jinja().entries(name, context)

    def entry(self, name: str, **context: object) -> Entry:
        """Render a template that holds exactly one entry."""
        entries = self.entries(name, **context)
        if len(entries) != 1:
            raise ConfigError(f"{self.files.path(name)}: must give one entry, not {len(entries)}")
        return entries[0]

    def compile(self, folder: str) -> None:
        """Get a folder's templates ready ahead of their use. A fault in one shows at its use."""
        for file in (BUNDLED / folder).glob("*.j2"):
            self._prepare(f"{folder}/{file.name}")

    def save_compiled(self) -> None:
        """The caller must hold a lock."""
        if self._started_jinja:
            self._started_jinja.save_compiled()
        if self._cache_folder and self._has_new_translations:
            code = marshal.dumps(self._translations)
            with contextlib.suppress(StateError):
                save_disposable(self._cache_folder / _TRANSLATIONS_FILE, self._version, code)

    @cached_property
    def _version(self) -> str:
        translator = Path(__file__).with_name("translation.py").read_bytes()
        sources = zlib.crc32(translator, self.files.bundled_checksum)
        return f"gisfarm {__version__}, Python {sys.hexversion:x}, sources {sources:x}"

    def _prepare(self, name: str) -> _Render:
        if code := self._translation(name):
            names: dict[str, Any] = dict(_NAMES)
            exec(code, names)
            self._ready[name] = names["render"]
        else:
            self._jinja().compile(name)
            self._ready[name] = partial(self._jinja().entries, name)
        return self._ready[name]

    def _translation(self, name: str) -> CodeType | None:
        if self.files.is_of_site(name):
            return None
        if name not in self._translations:
            from gisfarm.schemas.translation import translate

            self._translations[name], self._has_new_translations = translate(name), True
        found = self._translations[name]
        return found[0] if found and not any(map(self.files.is_of_site, found[1])) else None

    def _jinja(self) -> JinjaRenderer:
        from gisfarm.schemas.jinja import JinjaRenderer

        self._started_jinja = self._started_jinja or JinjaRenderer(self.files, self._cache_folder)
        return self._started_jinja
