"""Renders Jinja2 templates, written as LDIF, into entries.

A template never sees its values written out. Each `{{ value }}` leaves a marker in the text,
the text is split into lines, and only then are the values put in. So no value can start a line,
and escaping is left to `gisfarm.ldif`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import time
import unicodedata
import zlib
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.bccache import Bucket

from gisfarm import __version__
from gisfarm.errors import ConfigError, StateError
from gisfarm.formats import iso_time
from gisfarm.hostlists import fold
from gisfarm.ldif import Entry, escape_dn_value
from gisfarm.state import load_disposable, save_disposable
from gisfarm.textfiles import read_text

# Compiled code depends on both releases.
_VERSION = f"gisfarm {__version__}, Jinja2 {jinja2.__version__}"

BUNDLED = Path(__file__).parents[1] / "templates"
MAX_TEMPLATE_BYTES = 1024 * 1024

# Random, so that text from a job cannot pose as a marker.
_MARK = "\0" + os.urandom(4).hex()
_needs_no_marker = re.compile(r"[\w./@-]+", re.ASCII).fullmatch
_is_attribute_name = re.compile(r"[A-Za-z][A-Za-z0-9;-]*").fullmatch


class CompiledTemplates(jinja2.BytecodeCache):
    """Kept between runs, since compiling is a tenth of a small farm's run.

    Jinja2 itself notices a changed template or another Python.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._new: list[Bucket] = []

    def load_bytecode(self, bucket: Bucket) -> None:
        if code := load_disposable(self._folder / bucket.key, _VERSION):
            bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._new.append(bucket)

    def save(self) -> None:
        """Write those that had to be compiled. The caller must hold a lock."""
        with contextlib.suppress(StateError):
            for bucket in self._new:
                save_disposable(self._folder / bucket.key, _VERSION, bucket.bytecode_to_string())


class Dn(str):
    """A whole DN, which a `dn:` line takes as it is. Any other value is escaped there."""


class _Verbatim(NamedTuple):
    values: Sequence[str]


class _Environment(jinja2.Environment):
    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        """Copying the usual ChainMap takes a fifth of the time of a job's entry."""
        return {**self.globals, **(d or {})}


class Renderer:
    """Templates get the filters `time` (GeneralizedTime) and `iso_time`, for epoch seconds,
    and `verbatim`, for a list of distinct texts that is to be neither checked nor copied.

    A line with an unknown or empty value is left out, and a line with a list is repeated for
    each item. A file in the site's folder replaces the bundled one of the same name, which it
    can still include as `bundled/<name>`. Compiled templates are kept in `cache_folder`.
    """

    def __init__(self, site_folder: Path | None = None, cache_folder: Path | None = None) -> None:
        if site_folder and not site_folder.is_dir():
            raise ConfigError(f"templates: {site_folder} is not a folder")
        self._site_folder = site_folder
        self._values: list[object] = []
        self._compiled = CompiledTemplates(cache_folder) if cache_folder else None
        self.environment = _Environment(
            loader=jinja2.FunctionLoader(self._load),
            finalize=self._mark,
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
            auto_reload=False,
            bytecode_cache=self._compiled,
        )
        self.environment.filters.update(
            time=generalized_time, iso_time=iso_time, fold=fold, verbatim=_Verbatim
        )

    def entries(self, name: str, **context: object) -> list[Entry]:
        """Render a template that holds any number of entries, each from its `dn:` line on."""
        self._values.clear()
        try:
            text = self.environment.get_template(name).render(context)
            return list(self._parse(text))
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(f"{error.filename}:{error.lineno}: {error.message}") from None
        except jinja2.TemplateNotFound as error:
            raise ConfigError(f"{self._place(name, error)}: no template '{error.name}'") from None
        except ConfigError:
            raise
        except Exception as error:
            # A site's template can raise anything.
            raise ConfigError(f"{self._place(name, error)}: {error}") from None

    def entry(self, name: str, **context: object) -> Entry:
        """Render a template that holds exactly one entry."""
        entries = self.entries(name, **context)
        if len(entries) != 1:
            raise ConfigError(f"{self._file(name)}: must give one entry, not {len(entries)}")
        return entries[0]

    def compile(self, folder: str) -> None:
        """Get a folder's templates ready ahead of their use. A fault in one shows at its use."""
        for file in (BUNDLED / folder).glob("*.j2"):
            with contextlib.suppress(jinja2.TemplateError, ConfigError):
                self.environment.get_template(f"{folder}/{file.name}")

    def save_compiled(self) -> None:
        if self._compiled:
            self._compiled.save()

    def checksum(self) -> str:
        """Text that changes when any template does."""
        checksum = 0
        for folder in filter(None, (BUNDLED, self._site_folder)):
            for file in sorted(folder.glob("**/*.j2")):
                checksum = zlib.crc32(_read(file).encode(), checksum)
        return f"{checksum:08x}"

    def _file(self, name: str) -> Path:
        if self._site_folder and (self._site_folder / name).is_file():
            return self._site_folder / name
        return BUNDLED / name.removeprefix("bundled/")

    def _load(self, name: str) -> tuple[str, str, None] | None:
        file = self._file(name)
        return (_read(file), str(file), None) if file.is_file() else None

    def _place(self, name: str, error: Exception) -> str:
        place, traceback = str(self._file(name)), error.__traceback__
        while traceback:
            if traceback.tb_frame.f_code.co_filename.endswith(".j2"):
                place = f"{traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}"
            traceback = traceback.tb_next
        return place

    # Asking for the context keeps Jinja2 from finalizing constants while it compiles.
    @jinja2.pass_context
    def _mark(self, context: object, value: Any) -> str:
        kind = type(value)
        if kind is tuple and len(value) == 1:
            return self._mark(context, value[0])
        # Text with a marker in it is the output of a macro or of a `set` block.
        if kind is int or (kind is str and (_needs_no_marker(value) or _MARK in value)):
            return str(value)
        if isinstance(value, jinja2.Undefined):
            value._fail_with_undefined_error()
        self._values.append(value)
        return f"{_MARK}{len(self._values) - 1}{_MARK}"

    def _parse(self, text: str) -> Iterator[Entry]:
        attributes: dict[str, Sequence[str]] | None = None
        for name, pattern in filter(None, map(_name_and_pattern, text.split("\n"))):
            if name == "dn":
                attributes = {}
                yield Entry(self._dn(pattern), attributes)
            elif attributes is None:
                raise ValueError(f"'{name}' comes before any 'dn:' line")
            elif pattern and (values := self._fill(pattern) if _MARK in pattern else (pattern,)):
                earlier = attributes.get(name)
                attributes[name] = _distinct((*earlier, *values)) if earlier else values

    def _dn(self, pattern: str) -> Dn:
        parts = pattern.split(_MARK)
        for position in range(1, len(parts), 2):
            value = self._values[int(parts[position])]
            texts = _texts(value)
            if len(texts) != 1:
                raise ValueError("a 'dn:' line has an unknown or empty value, or a list")
            parts[position] = texts[0] if isinstance(value, Dn) else escape_dn_value(texts[0])
        return Dn("".join(parts))

    def _fill(self, pattern: str) -> Sequence[str]:
        parts = pattern.split(_MARK)
        if len(parts) == 3 and not parts[0] and not parts[2]:
            return _texts(self._values[int(parts[1])])
        choices = [
            _texts(self._values[int(part)]) if position % 2 else (part,)
            for position, part in enumerate(parts)
        ]
        return tuple(map("".join, itertools.product(*choices)))


# Most lines of one job's entry are also in the last one's.
@functools.lru_cache(maxsize=4096)
def _name_and_pattern(line: str) -> tuple[str, str] | None:
    """None for a blank line or a comment."""
    name, colon, pattern = line.strip().partition(":")
    if not name or name[0] == "#":
        return None
    if not (colon and _is_attribute_name(name)) or pattern.startswith((":", "<")):
        raise ValueError(f"expected 'attribute: value', not {line.partition(_MARK)[0]!r}")
    return name, pattern.lstrip()


@functools.lru_cache(maxsize=4096)
def generalized_time(instant: int | None) -> str | None:
    return None if instant is None else time.strftime("%Y%m%d%H%M%SZ", time.gmtime(instant))


def _read(file: Path) -> str:
    return read_text(file, MAX_TEMPLATE_BYTES, ConfigError)


def _texts(value: object) -> Sequence[str]:
    """The attribute values that a template's value stands for: none, one or many."""
    if value is None or value == "":
        return ()
    if isinstance(value, str):
        return (value if value.isascii() else value.encode(errors="replace").decode(),)
    if isinstance(value, bool):
        return ("TRUE" if value else "FALSE",)
    if isinstance(value, _Verbatim):
        return value.values
    # A named tuple, such as a window, is one value.
    if type(value) in (tuple, list) or isinstance(value, Iterator):
        return _distinct([text for item in value for text in _texts(item)])  # type: ignore[attr-defined]
    return (str(value),)


def _distinct(texts: Sequence[str]) -> Sequence[str]:
    """Drop values that LDAP would refuse as repeats: it ignores runs of blanks, for one."""
    if len(texts) < 2:
        return texts
    by_key = {" ".join(unicodedata.normalize("NFKC", text).split()): text for text in texts}
    return tuple(by_key.values())
