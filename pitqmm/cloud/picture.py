"""The model's six views as one picture."""

from pathlib import Path

from PIL import Image, ImageDraw, PngImagePlugin

from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.render import VIEW_NAMES
from pitqmm.cloud.sample import prepare
from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.outputs import write_output
from pitqmm.io.cloud import Cloud


def view_sheet(cloud: Cloud) -> Image.Image:
    views = prepare(cloud, Recipe(patches=())).views
    size = views.shape[1]
    sheet = Image.new("RGB", (3 * size, 2 * size))
    for index, (name, view) in enumerate(zip(VIEW_NAMES, views, strict=True)):
        picture = Image.fromarray(view)
        ImageDraw.Draw(picture).text((12, 8), name, fill="gray", font_size=18)
        sheet.paste(picture, (index % 3 * size, index // 3 * size))
    return sheet


def write_picture(path: Path, image: Image.Image) -> None:
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", CHECKSUM_PLACEHOLDER)
    with write_output(path) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=info)
