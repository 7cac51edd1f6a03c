"""Settings of the gridengine provider."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from gisfarm.config.values import Name, setting

# What sites call the consumable that counts GPUs, and the string that names their model.
GPU_RESOURCES = ("gpu", "gpus", "ngpus", "num_gpu", "num_gpus", "gpu_card", "nvidia_gpu", "cuda")
GPU_MODEL_RESOURCES = ("gpu_model", "gpu_type")


@dataclass(frozen=True)
class GridEngineSettings:
    accounting_file: Optional[Path] = setting(
        None,
        "The accounting file, from which the history learns how jobs ended. By default "
        "$SGE_ROOT/$SGE_CELL/common/accounting.",
        example="/opt/sge/default/common/accounting",
    )
    gpu_resource: Optional[Name] = setting(
        None,
        "The consumable resource that counts GPUs. By default the first that exists of "
        f"{', '.join(GPU_RESOURCES)}.",
        example="tesla",
    )

    @property
    def gpu_resources(self) -> tuple[str, ...]:
        return (self.gpu_resource,) if self.gpu_resource else GPU_RESOURCES
