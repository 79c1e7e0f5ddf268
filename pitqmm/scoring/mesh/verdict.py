"""A mesh's score, from the losses of its shape and of its texture; its causes; and its heat map."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from meshqa import svr
from meshqa.learned import shape as shapes
from meshqa.learned.corners import grid_step, is_corner, visible_corners
from meshqa.learned.labels import loss_of, score_of
from meshqa.learned.relief import tile_statistics
from meshqa.learned.shape import Shape
from meshqa.learned.views import EMPTY, MOST_TILES, PIXELS, Tiles, look_at, positions
from meshqa.surface import weld_triangles
from pitqmm.cloud.spatial import find_cells
from pitqmm.common.causes import BLUR, COARSE_GRID
from pitqmm.io.cloud import Cloud
from pitqmm.io.surface import ColouredSurface
from pitqmm.model.answers import LEVELS, level_of, peaking_at_level, soft_target
from pitqmm.scoring.causes import shared_out
from pitqmm.scoring.heat_map import interpolated
from pitqmm.scoring.mesh import texture as textures
from pitqmm.scoring.mesh.pixels import Pixels
from pitqmm.scoring.mesh.texture import Texture
from pitqmm.scoring.results import COARSE, Cause, HeatMap, Score

_SHARP_TEXEL = 1.0
"""In pixels of the views. A texture of 1,024 pixels on a standing person has about this."""
_COARSE_STEP = 6
"""Texels. On a coarser grid whole faces collapse onto a texel. That looks blurred, but no larger texture helps."""
_CELL = 6
"""Pixels along the cells that have one value in a heat map."""

_shape_model = cache(svr.load)


def shape_of(surface: ColouredSurface) -> Shape:
    return Shape(look_at(*weld_triangles(surface.corners)))


@dataclass(frozen=True, eq=False)
class Verdict:
    surface: ColouredSurface

    @cached_property
    def score(self) -> Score:
        shape = self._shape
        with ThreadPoolExecutor(1) as beside:
            features = beside.submit(lambda: shape.features)
            texture = self._texture
        of_shape = _shape_model().score_features(features.result())
        parts, losses = {"shape": float(loss_of(of_shape))}, dict(self._shape.losses)
        if texture:
            estimate = textures.NETWORK(texture.statistics)
            parts["texture"] = float(estimate.loss)
            losses |= estimate.by_cause(textures.CAUSES)
            if texture.texels_per_step > _COARSE_STEP:
                losses |= {textures.WARPED: float(np.hypot(losses[textures.WARPED], losses[BLUR])), BLUR: 0.0}
        score, total = score_of(*parts.values()), np.linalg.norm(list(losses.values()))
        severities = {name: float(loss**2 / total) for name, loss in losses.items()}
        return Score(
            score=score,
            level=LEVELS[level_of(score)],
            spread=0.0,
            probabilities=dict(zip(LEVELS, peaking_at_level(soft_target(score)).tolist(), strict=True)),
            out_of_range=(COARSE,) if of_shape.unfamiliar else (),
            model="starter",
            dropped=0,
            causes=tuple(
                Cause(c.name, c.cost, c.amount or self._amount(c.name)) for c in shared_out(score, severities)
            ),
            limited_by=max(parts, key=parts.__getitem__),
        )

    def heat_map(self) -> HeatMap:
        """A point for each pixel of the views, with the damage of the tiles around it in any view."""
        views, tiles = self._shape.views, self._shape.views.cut()
        batches = [tiles.select(slice(start, start + MOST_TILES)) for start in range(0, len(tiles.faces), MOST_TILES)]
        losses, normals, colours = (
            np.concatenate(each) for each in zip(*map(self._look_closely, batches), strict=True)
        )
        points, counts = positions(tiles), np.count_nonzero(tiles.faces != EMPTY, axis=(1, 2))
        # A tile's middle pixel lies on the surface, which its mean point need not.
        middles = np.cumsum(counts) - (counts + 1) // 2
        filled = counts >= min(400, np.median(counts))
        cells, places = find_cells(points, _CELL), points[middles[filled]].astype(np.float32)
        damage = interpolated(places, 1 - np.exp(-losses[filled]), points[cells.first].astype(np.float32))
        cloud = Cloud(points * views.pixel + views.frame.centre, colours if self._texture else None, normals)
        return HeatMap(cloud, damage[cells.of_point].astype(np.float32))

    @cached_property
    def _shape(self) -> Shape:
        return shape_of(self.surface)

    @cached_property
    def _texture(self) -> Texture | None:
        return self._texture_in(self._shape.views.tiles.select(slice(textures.TILES)))

    def _texture_in(self, tiles: Tiles) -> Texture | None:
        if not self.surface.has_colour:
            return None
        return Texture(self.surface, Pixels(self._shape.views, tiles), is_corner(self._shape.angle_sums))

    def _look_closely(self, tiles: Tiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each tile's own loss, and the normals and colours of their pixels."""
        normals, seen = self._shape.views.normals(tiles), tiles.faces != EMPTY
        losses = shapes.NETWORK.local(tile_statistics(tiles, normals))
        colours = np.zeros((0, 3), np.uint8)
        if texture := self._texture_in(tiles):
            losses, colours = np.hypot(losses, textures.NETWORK.local(texture.statistics.tiles)), texture.colours[seen]
        turned = normals.reshape(len(normals), -1, 3) @ tiles.axes.astype(np.float32)
        return losses, turned[seen.reshape(len(seen), -1)], colours

    def _amount(self, cause: str) -> str:
        views, texture = self._shape.views, self._texture
        if cause == COARSE_GRID and (step := grid_step(visible_corners(views, self._shape.angle_sums))):
            return (
                f"positions of {np.log2(np.ptp(views.vertices, axis=0).max() / step + 1):.0f} bits, where it needs 11"
            )
        if cause == shapes.FEW_FACES:
            return f"{len(views.faces):,} faces"
        if cause == shapes.SPIKES:
            return f"the longest is {self._shape.spikes.max():.0%} of its size"
        if cause == BLUR and texture and texture.texel > 1.5 * _SHARP_TEXEL:
            return f"{PIXELS / texture.texel:.0f} texels across the object, where it needs {PIXELS / _SHARP_TEXEL:.0f}"
        if cause == textures.WARPED and texture and texture.uv_step:
            return f"texture coordinates of {np.log2(1 / texture.uv_step + 1):.0f} bits, where it needs 10"
        return ""
