"""The settings, each defined once with its type, default and help."""

from gisfarm.config.settings import Settings, load_settings

__all__ = ["Settings", "load_settings"]
