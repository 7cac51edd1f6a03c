"""Helpers for tests that run over any batch system."""

from gisfarm.runner import Command
from gisfarm.runner.capture import WrappingRunner


class Tampering(WrappingRunner):
    """Passes each answer to `argv` through `fault(output) -> (output, exit code)`."""

    def __init__(self, inner, argv=None, fault=None):
        super().__init__(inner)
        self._argv, self._fault = argv, fault
        self.started = []

    def read_file(self, path):
        return self.inner.read_file(path)

    def start(self, argv, env=None):
        command = self.inner.start(argv, env)
        self.started.append(tuple(argv))
        is_target = self._fault and self._argv in (None, tuple(argv))
        return _Tampered(command, self._fault) if is_target else command


class _Tampered(Command):
    def __init__(self, inner, fault):
        super().__init__(inner.argv)
        self._inner, self._fault = inner, fault

    def raw_chunks(self):
        output, self.exit_code = self._fault(b"".join(self._inner.raw_chunks()))
        yield output
