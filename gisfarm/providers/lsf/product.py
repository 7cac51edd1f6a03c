"""Which LSF this is, from `lsid`."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

_FIRST_WITH_JSON = (10, 1, 0, 2)


class Product(NamedTuple):
    family: Literal["ibm", "volclava", "openlava"]
    version: str
    cluster: str

    @property
    def has_json(self) -> bool:
        """Whether `bjobs -json` may have the fields that we need. Volclava's does not."""
        numbers = tuple(map(int, re.findall(r"\d{1,9}", self.version)))
        return self.family == "ibm" and numbers >= _FIRST_WITH_JSON

    @property
    def group_options(self) -> tuple[str, ...]:
        return ("-r",) if self.family == "openlava" else ("-w", "-r")


def parse_product(text: str) -> Product:
    banner = re.search(r"(?im)^.*?(volclava|openlava|LSF)\b.*? (\d+\.\d[\w.]*)", text)
    cluster = re.search(r"(?m)^My cluster name is (\S+)", text)
    if not (banner and cluster):
        raise ValueError("expected a product, its version and 'My cluster name is'")
    if banner[1].lower() == "lsf":
        return Product("ibm", banner[2], cluster[1])
    family: Literal["volclava", "openlava"]
    family = "volclava" if banner[1].lower() == "volclava" else "openlava"
    return Product(family, banner[2], cluster[1])
