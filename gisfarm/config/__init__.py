"""The settings, each defined once with its type, default and help."""

from gisfarm.config.loading import load_settings
from gisfarm.config.settings import Settings

__all__ = ["Settings", "load_settings"]
