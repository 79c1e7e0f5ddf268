"""The settings that a rendered view depends on."""

from pydantic import Field

from pitqmm.common.settings import Settings


class RenderSettings(Settings):
    """Stored with every model that is fitted to rendered views."""

    format_version: int = 1
    """Incremented by any change to the framing or the rasterisers that changes their output."""
    resolution: int = Field(default=768, ge=32, le=4096)
    """Pixels across the diameter of an object."""
    elevation: float = Field(default=27.0, gt=0, lt=90)
    """Degrees by which the cameras are above or below the horizon. Views along an axis alias with a voxel grid."""
    scene_weight: float = Field(default=0.2, gt=0, lt=1)
    """The total `Camera.weight` of the views of the whole scene, where it has more than its objects."""
