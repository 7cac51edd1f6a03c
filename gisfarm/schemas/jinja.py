"""Renders any template by Jinja2 itself.

A template never sees its values written out. Each `{{ value }}` leaves a marker in the text,
the text is split into lines, and only then are the values put in. So no value can start a line,
and escaping is left to `gisfarm.ldif`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from gisfarm import __version__
from gisfarm.errors import ConfigError, StateError
from gisfarm.ldif import Entry
from gisfarm.schemas.template_files import TemplateFiles, read_template
from gisfarm.schemas.values import FILTERS, add_value, dn_of, joined, name_and_pattern
from gisfarm.state import load_disposable, save_disposable

# Compiled code depends on both releases.
_VERSION = f"gisfarm {__version__}, Jinja2 {jinja2.__version__}"

# Random, so that text from a job cannot pose as a marker.
_MARK = "\0" + os.urandom(4).hex()
_needs_no_marker = re.compile(r"[\w./@-]+", re.ASCII).fullmatch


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


class _Environment(jinja2.Environment):
    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        """Copying the usual ChainMap takes a fifth of the time of a job's entry."""
        return {**self.globals, **(d or {})}


class JinjaRenderer:
    def __init__(self, files: TemplateFiles, cache_folder: Path | None = None) -> None:
        self._files = files
        self._values: list[object] = []
        self._compiled = CompiledTemplates(cache_folder) if cache_folder else None
        self._environment = _Environment(
            loader=jinja2.FunctionLoader(self._load),
            finalize=self._mark,
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
            auto_reload=False,
            bytecode_cache=self._compiled,
        )
        self._environment.filters.update(FILTERS)

    def entries(self, name: str, context: dict[str, object]) -> list[Entry]:
        self._values.clear()
        try:
            text = self._environment.get_template(name).render(context)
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

    def compile(self, name: str) -> None:
        with contextlib.suppress(jinja2.TemplateError, ConfigError):
            self._environment.get_template(name)

    def save_compiled(self) -> None:
        if self._compiled:
            self._compiled.save()

    def _load(self, name: str) -> tuple[str, str, None] | None:
        file = self._files.path(name)
        return (read_template(file), str(file), None) if file.is_file() else None

    def _place(self, name: str, error: Exception) -> str:
        place, traceback = str(self._files.path(name)), error.__traceback__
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
        for name, pattern in filter(None, map(name_and_pattern, text.split("\n"))):
            if name == "dn":
                attributes = {}
                yield Entry(dn_of(self._parts(pattern)), attributes)
            elif attributes is None:
                raise ValueError(f"'{name}' comes before any 'dn:' line")
            elif _MARK in pattern:
                parts = self._parts(pattern)
                is_one_value = len(parts) == 3 and not parts[0] and not parts[2]
                add_value(attributes, name, parts[1] if is_one_value else joined(parts))
            else:
                add_value(attributes, name, pattern)

    def _parts(self, pattern: str) -> list[Any]:
        parts: list[Any] = pattern.split(_MARK)
        parts[1::2] = [self._values[int(number)] for number in parts[1::2]]
        return parts
