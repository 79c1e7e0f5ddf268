"""The renderer's entry point."""

from collections.abc import Iterator, Sequence

from pitqmm.io.cloud import Cloud
from pitqmm.io.read import Asset
from pitqmm.render.camera import Camera, View
from pitqmm.render.materials import Features
from pitqmm.render.meshes import render_mesh
from pitqmm.render.splats import render_cloud


def render_views(asset: Asset, cameras: Sequence[Camera], features: Features | None = None) -> Iterator[View]:
    """One view for each camera, in order. A mesh is drawn with `features`, by default all of them."""
    if isinstance(asset, Cloud):
        return render_cloud(asset, cameras)
    return render_mesh(asset, cameras, features or Features())
