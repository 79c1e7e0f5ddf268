"""The authors' renderer, for those who have it. It uses a GPU where there is one."""

import numpy as np

from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.render import CAMERAS, DISTANCE, FIELD_OF_VIEW, POINTS_PER_PIXEL, Window
from pitqmm.common.errors import PitqmmError

try:
    import torch
    from pytorch3d import renderer, structures
except ImportError as error:
    raise PitqmmError(
        f"the pytorch3d renderer needs PyTorch3D ({error}); install it from "
        "https://github.com/facebookresearch/pytorch3d, or use the default renderer, which draws the same images"
    ) from None


def draw_windows(xyz: np.ndarray, rgb: np.ndarray, recipe: Recipe, windows: list[Window]) -> list[np.ndarray]:
    """One (size, size, 3) uint8 image for each window."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    points = structures.Pointclouds([torch.tensor(xyz)], features=[torch.tensor(rgb).float()]).to(device)
    settings = renderer.PointsRasterizationSettings(
        image_size=recipe.view_size,
        radius=recipe.point_radius,
        points_per_pixel=POINTS_PER_PIXEL,
        max_points_per_bin=len(xyz),  # a smaller bin drops points, and only prints a warning
    )
    images = []
    for view, top, left, size in windows:
        _, up, towards = CAMERAS[view].tolist()
        rotation, translation = renderer.look_at_view_transform(eye=[[DISTANCE * x for x in towards]], up=[up])
        camera = renderer.FoVPerspectiveCameras(fov=FIELD_OF_VIEW, R=rotation, T=translation, device=device)
        draw = renderer.PointsRenderer(renderer.PointsRasterizer(camera, settings), renderer.AlphaCompositor())
        images.append(draw(points)[0, top : top + size, left : left + size].round().byte().cpu().numpy())
    return images
