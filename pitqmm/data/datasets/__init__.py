"""Finding a dataset's labels and clouds: public datasets, a user's own table, and synthetic sets."""

from pitqmm.data.datasets.captions import CAPTION_CLOUDS, CAPTION_RECORDS
from pitqmm.data.datasets.load import CAPTIONS_FOLDER, DESCRIPTION_FILE, NAMES, SCORES_FILE, is_on_disk, load_dataset

__all__ = [
    "CAPTIONS_FOLDER",
    "CAPTION_CLOUDS",
    "CAPTION_RECORDS",
    "DESCRIPTION_FILE",
    "NAMES",
    "SCORES_FILE",
    "is_on_disk",
    "load_dataset",
]
