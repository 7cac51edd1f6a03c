"""Settings of the site's grid files."""

import re
from pathlib import Path
from typing import Literal, Optional

from gisfarm.config.values import REQUIRED, Count, Name, Word, setting
from gisfarm.frozen import frozen

VO_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"


@frozen
class VoSettings:
    users: tuple[Word, ...] = setting(
        (),
        "The VO's local users. A name may hold `*`; `.atlas` is a pool.",
        example="[.atlas, atlasprd]",
    )
    groups: tuple[Name, ...] = setting((), "The VO's Unix groups.", example="atlas")
    accounts: tuple[Name, ...] = setting(
        (), "The batch system's accounts that the VO's jobs are charged to.", example="atlas"
    )
    issuers: tuple[Word, ...] = setting(
        (), "The issuers of the VO's tokens.", example="https://atlas-auth.cern.ch/"
    )
    token_groups: tuple[Word, ...] = setting(
        (), "Only tokens in one of these groups, or in one below it.", example="/atlas"
    )

    def __post_init__(self) -> None:
        if self.token_groups and not self.issuers:
            raise ValueError("token_groups needs issuers, since any issuer can name any group")


@frozen
class GatewaySettings:
    type: Literal["arc", "blah", "gram", "spool"] = setting(
        REQUIRED, "The kind of records.", example="arc"
    )
    path: Path = setting(
        REQUIRED,
        "The folder of the records; for blah, the accounting log's name without its date.",
        example="/var/spool/arc/jobstatus",
    )
    owner: Optional[Name] = setting(
        None, "Who must own the files, if not root. By default the folder's owner.", example="arc"
    )
    jobmanager: Optional[Name] = setting(
        None,
        "The jobmanager that this gateway submits to, where there are several.",
        example="jobmanager-slurm",
    )


@frozen
class GridQueueSettings:
    scratch: Optional[Path] = setting(None, "Replaces the scratch area.", example="/scratch/gpu")
    measure_scratch: Optional[bool] = setting(None, "Replaces measure_scratch.", example="false")
    storage_elements: Optional[tuple[Word, ...]] = setting(
        None, "Replaces the close storage elements.", example="se2.example.org"
    )
    applications: Optional[tuple[Name, ...]] = setting(
        None, "Replaces the list of applications.", example="CUDA-12"
    )
    tag_files: Optional[tuple[Path, ...]] = setting(
        None, "Replaces the tag files.", example="/etc/gisfarm/gpu-tags.list"
    )
    module_trees: Optional[tuple[Path, ...]] = setting(
        None, "Replaces the module trees.", example="/opt/gpu/modulefiles"
    )


@frozen
class GridSettings:
    mapfile: Optional[Path] = setting(
        None,
        "The grid-mapfile. None is read unless it is named here.",
        example="/etc/grid-security/grid-mapfile",
    )
    vos: dict[str, VoSettings] = setting(
        dict,
        "The supported VOs, by name. One with no users, groups or accounts is the group and "
        "the account of that name.",
    )
    scratch: Optional[Path] = setting(None, "The jobs' scratch area.", example="/scratch")
    measure_scratch: bool = setting(
        True, "Publish the scratch area's free space. False where only the nodes mount it."
    )
    storage_elements: tuple[Word, ...] = setting(
        (), "The close storage elements, the default one first.", example="se.example.org"
    )
    applications: tuple[Name, ...] = setting(
        (), "Application environments.", example="[ROOT-6.30, GEANT4-11]"
    )
    tag_files: tuple[Path, ...] = setting(
        (),
        "Files of application tags, or folders to search for `*.list` files of them.",
        example="/opt/edg/var/info",
    )
    module_trees: tuple[Path, ...] = setting(
        (), "Folders of modulefiles, as in MODULEPATH.", example="/usr/share/modulefiles"
    )
    queues: dict[str, GridQueueSettings] = setting(
        dict, "Overrides by queue name. A name may hold `*`; later matches win."
    )
    gateways: tuple[GatewaySettings, ...] = setting(
        (), "Where gateways record the grid identity of their jobs."
    )
    max_description_bytes: Count = setting(
        16384, "A longer job description is cut to this size. 0 leaves descriptions out."
    )
    keep_secrets: bool = setting(
        False, "Publish descriptions with their environment's values and their URLs' credentials."
    )
    handover_dir: Path = setting(
        Path("/var/lib/gisfarm-gateways"), "Where `gisfarm-gateways` puts what it has read as root."
    )

    def __post_init__(self) -> None:
        folded = [name.lower() for name in self.vos]
        for name in self.vos:
            if not re.fullmatch(VO_NAME, name):
                raise ValueError(f"vos: '{name}' may hold only letters, digits, '.', '-' and '_'")
            if folded.count(name.lower()) > 1:
                raise ValueError(f"vos: '{name}' is given twice, in different letter case")
