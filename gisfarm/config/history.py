"""Settings of the history of finished jobs."""

from typing import Optional

from gisfarm.config.values import Name, Retention, setting
from gisfarm.frozen import frozen


@frozen
class CcjlSettings:
    rapi: dict[str, Name] = setting(
        dict,
        "The allocation (RAPI) of each project or, failing that, of each group or user.",
        example="{def-smith: abc-123-aa}",
    )
    ccri: dict[str, Name] = setting(
        dict, "The role (CCRI) of each user.", example="{alice: haz-605-01}"
    )
    resource_id: dict[str, Name] = setting(
        dict,
        "The resource_id of each cluster. By default the cluster's name.",
        example="{redfin: sharcnet.redfin}",
    )


@frozen
class HistorySettings:
    retention: Optional[Retention] = setting(
        None, "How long after its end a job is kept. By default for ever.", example="2y"
    )
    ccjl: CcjlSettings = setting(CcjlSettings, "The site's names in CCJL.")
