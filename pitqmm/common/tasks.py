"""What a model is trained to do."""

from typing import Literal, get_args

Task = Literal["rating", "localisation"]
TASKS: tuple[Task, ...] = get_args(Task)

NO_DISTORTION = "none"
"""In localisation, the distortion of a cloud that has no local one."""
