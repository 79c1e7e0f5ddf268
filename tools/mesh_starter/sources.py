"""Which sources the networks learn from. Near relatives share a fold."""

from fnmatch import fnmatch
from pathlib import Path

from pitqmm.common.folders import expand_folders
from pitqmm.io.read import MESH_SUFFIXES

FOLDS = {
    "test": (
        *("makehuman_*", "rock_moss_*", "*_lunch_bag", "gso_dino_*", "*2headed_dragon", "carnotaurus", "seal_*"),
        *("ram_mask_*", "kongo_*", "food_pizza", "food_burger", "viking_room", "shiba", "gazebo_collapsed_*"),
        *("eros_flying", "marble_capital_sphinx", "cracker_box", "power_drill", "mustard_bottle", "pear"),
    ),
    "validation": (
        *("limestone_*", "relief_agnus_*", "egyptian_cat_*", "food_chicken", "food_oreo_donut", "gso_elephant"),
        *("gso_fire_engine", "gso_bunny_racer", "gso_lego_suitcase", "strawberry", "bleach_cleanser", "a_toy_airplane"),
        *("elephant", "trumpet", "sofa_03", "aluminium_bracket", "gazebo_playground", "lowpoly_lumberjack"),
    ),
}

REBUILT = (
    *("valid_aian_*", "valid_black_m_*", "valid_white_f_*", "valid_hispanic_*", "lee_perry_*", "nefertiti-*"),
    *("demosthenes-*", "cat-*", "boot", "skull_*", "ancestor_*", "head_of_*", "perseus_*", "standing_buddha_*"),
    *("tomb_*", "marble_bust_*", "arch_*", "limestone_*", "relief_*", "food_chicken", "food_cupcake_*", "food_pancake"),
    *("gso_elephant", "gso_trochilus_*", "gso_heel_*", "gso_balancing_*", "banana", "a_colored_*", "a_toy_*", "mug"),
)
"""Those that are also reconstructed from clouds, which is slow."""

RESCANNED = (
    *("ancestor_*", "head_of_*", "perseus_*", "standing_buddha_*", "tomb_*", "arch_*", "limestone_*", "relief_*"),
    *("nefertiti-*", "demosthenes-*", "boot", "skull_*", "food_cupcake_*", "food_fried_*", "food_oreo_*", "food_sushi"),
    *("gso_elephant", "gso_reebok_*", "gso_bagel_*", "gso_car_*", "g_lego_*", "sponge", "strawberry", "baseball"),
)
"""Those with enough detail that a fine Poisson surface of them passes for a scan."""

FINE = 7_500
"""A source with fewer faces is taken to be coarse by design, and is not simplified."""


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def fold_of(name: str) -> str:
    return next((fold for fold, names in FOLDS.items() if matches(name, names)), "training")


def find_sources(folder: Path, *folds: str) -> list[Path]:
    return [path for path in expand_folders([folder], MESH_SUFFIXES) if fold_of(path.stem) in folds]
