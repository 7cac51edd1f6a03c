"""Runs the manual's `console` blocks. `python -m docs.transcripts` writes their output into it.

The tutorial runs first, and the guides on the farm that it has published.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(?<=^\.\. code:: console\n\n)(?:\n*   .*\n)+", re.MULTILINE)
_SEPARATOR = "-- next command --"
_PORT = "2170"


def commands_of(block):
    """A command starts with `$ `, and goes on after a backslash."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)", textwrap.dedent(block), re.MULTILINE)


def outputs_of(commands):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    script = "".join(f"{command}\necho '{_SEPARATOR}'\n" for command in commands)
    script = "trap 'gisfarm directory stop >/dev/null' EXIT\n" + script.replace(_PORT, port)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=folder,
            env={
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "HOME": folder,
                "LC_ALL": "C.UTF-8",
                "TZ": "UTC",
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
        )
    outputs = done.stdout.replace(port, _PORT).replace(folder, "~").split(f"{_SEPARATOR}\n")
    if done.returncode:
        raise RuntimeError(f"{commands[len(outputs) - 1]} failed:\n{outputs[-1]}")
    return outputs


def fresh_pages():
    """Each page that has transcripts, with what its commands print now."""
    paths = sorted(DOCS.glob("*.rst"), key=lambda path: (path.stem != "tutorial", path))
    pages = {path: path.read_text(encoding="utf-8") for path in paths}
    blocks = [block for text in pages.values() for block in BLOCK.findall(text)]
    outputs = iter(outputs_of([command for block in blocks for command in commands_of(block)]))

    def transcript(block):
        text = "".join(f"$ {command}\n{next(outputs)}" for command in commands_of(block[0]))
        return "".join(f"   {line}".rstrip() + "\n" for line in text.rstrip().split("\n"))

    return {path: BLOCK.sub(transcript, text) for path, text in pages.items() if BLOCK.search(text)}


def timeless(text):
    """The words of a page's transcripts, without the ages and instants that the clock changes."""
    text = "\n".join(BLOCK.findall(text))
    return re.sub(r"\b(\d+[ywdhms] ?)+\b|\b\d{14}Z", " TIME ", text).split()


if __name__ == "__main__":
    for path, text in fresh_pages().items():
        if timeless(text) != timeless(path.read_text(encoding="utf-8")):
            path.write_text(text, encoding="utf-8")
