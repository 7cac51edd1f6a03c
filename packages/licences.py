"""Prints the licences of the libraries in a folder: `python licences.py SITE_PACKAGES`."""

import json
import re
import sys
from importlib import metadata
from pathlib import Path

# For wheels that name a licence but do not hold its text.
TEXTS = Path(__file__).with_suffix("")
LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
RULE = "=" * 79


def texts_of(library):
    files = [file.locate() for file in library.files if LICENCE_FILE.search(str(file))]
    files = [file for file in files if file.is_file() and file.suffix != ".py"]
    files = files or list(TEXTS.glob(library.metadata["Name"].lower()))
    if not files:
        sys.exit(f"{library.metadata['Name']} brings no licence: put its text into {TEXTS}")
    return [file.read_text(encoding="utf-8") for file in files]


def built_in(library):
    """The system packages whose shared libraries the wheel's makers copied into it."""
    lists = [file for file in library.files if file.name == "auditwheel.cdx.json"]
    parts = [part for file in lists for part in json.loads(file.read_text())["components"]]
    return sorted({part["purl"] for part in parts if not part["purl"].startswith("pkg:pypi")})


def main(folder):
    print("gisfarm comes with these libraries, as their makers published them on PyPI.")
    found = {one.metadata["Name"].lower(): one for one in metadata.distributions(path=[folder])}
    for name in sorted(found.keys() - {"gisfarm"}):
        print(f"\n{RULE}\n{name} {found[name].version}\n{RULE}\n")
        print(*texts_of(found[name]), sep="\n")
        if packages := built_in(found[name]):
            print("It holds libraries of these packages, which have their licences and sources:")
            print(*packages, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
