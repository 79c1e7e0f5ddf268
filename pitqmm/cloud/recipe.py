"""How a cloud becomes a Sample. These values travel in shard manifests and model folders."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pitqmm.common.settings import Settings

Renderer = Literal["numba", "pytorch3d"]
PatchKind = Literal["global", "local", "half", "spread", "octant", "measured"]

STORED_DRAWS = 10
"""The sets of patches that shards hold by default, one for each of the paper's seeds."""

RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "fast": {
        "view_size": 1024,
        "point_radius": 0.0015,
        "crop": 128,
        "patches": ("spread",),
        "patch_points": 12288,
        "groups": 256,
        "group_size": 48,
    },
    "measured": {"views": False, "patches": ("measured",), "groups": 128, "group_size": 48},
    "octants": {"patches": ("octant",) * 8, "patch_points": 2304, "groups": 48, "group_size": 48},
}


class Recipe(Settings):
    """The defaults are the paper's. In a config, a name stands for its values, and `base` starts from a name."""

    ADDED_KEYS = ("turn_to_axes",)

    turn_to_axes: bool = False
    """First put the cloud on its principal axes, so that rotating it changes nothing."""
    views: bool = True
    """Whether to render the cloud."""
    view_size: int = Field(default=512, ge=8, le=4096)
    """Width and height of a view, in pixels."""
    point_radius: float = Field(default=0.003, gt=0, le=0.1)
    """Radius of a point, where the view spans -1 to 1."""
    crop: int | None = Field(default=None, ge=4)
    """If set, the views give way to one 2 x 2 mosaic of unscaled crops of this size, from the four fullest views."""
    patches: tuple[PatchKind, ...] = ("global", "local", "local")
    """`global`: farthest points. `local`: the neighbours of a random point. `half`: those among every second point.
    `spread`: groups from all over the cloud. `octant`: groups from all over one octant; it stands eight times.
    `measured`: statistics of the surface at `groups` places all over the cloud, in place of points."""
    patch_points: int = Field(default=8192, ge=1, le=65536)
    groups: int = Field(default=512, ge=1)
    """Point-BERT's groups in a patch; each becomes a token."""
    group_size: int = Field(default=32, ge=2)

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, values: Any) -> Any:
        values = {"base": values} if isinstance(values, str) else values
        if not isinstance(values, dict) or "base" not in values:
            return values
        rest = dict(values)
        name = str(rest.pop("base"))
        if name not in RECIPES:
            raise ValueError(f"unknown recipe '{name}'; the recipes are {', '.join(RECIPES)}")
        return RECIPES[name] | rest

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.views and not self.patches:
            raise ValueError("a recipe needs views or patches")
        if "global" in self.patches[1:]:
            raise ValueError("'global' can only be the first of the patches")
        if "octant" in self.patches and self.patches != ("octant",) * 8:
            raise ValueError("'octant' must be all of eight patches")
        if "measured" in self.patches and (set(self.patches) != {"measured"} or self.group_size < 4):
            raise ValueError("'measured' goes with no other kind of patch, and needs a group_size of 4 or more")
        if self.has_fragments and self.groups * self.group_size > self.patch_points:
            raise ValueError("for 'spread' and 'octant' patches, patch_points must be at least groups x group_size")
        if self.crop and self.crop > self.view_size:
            raise ValueError("crop is larger than view_size")
        if max(self.groups, self.group_size) > self.patch_points:
            raise ValueError("groups and group_size can't be more than patch_points")
        return self

    @property
    def images(self) -> int:
        """How many images a Sample has."""
        return 0 if not self.views else 1 if self.crop else 6

    @property
    def fixed_patches(self) -> int:
        """How many of the leading patches are the same for every seed."""
        return self.patches.count("global")

    @property
    def has_fragments(self) -> bool:
        return not {"spread", "octant"}.isdisjoint(self.patches)

    @property
    def is_measured(self) -> bool:
        return "measured" in self.patches

    @property
    def usual_draws(self) -> int:
        """How many seeds a score is averaged over. Patches from all over a cloud are cheap, and more make it steady."""
        return 32 if self.is_measured else 16 if "spread" in self.patches else 4

    def serves(self, other: "Recipe") -> bool:
        """Whether Samples of this recipe hold those of the other, which may do without the views or the patches."""
        return other in (self, *(self.model_copy(update=less) for less in ({"views": False}, {"patches": ()})))

    def for_captions(self) -> "Recipe":
        """Stage 1 sees one patch of each small cloud, and no views."""
        sizes = self.model_dump(include={"patch_points", "groups", "group_size"})
        return Recipe(views=False, patches=("measured" if self.is_measured else "global",), **sizes)
