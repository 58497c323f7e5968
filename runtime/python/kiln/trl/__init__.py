"""TRL's trainers, with Kiln computing their losses."""

from kiln.trl._enable import disable, enable

__all__ = ["disable", "enable"]
