"""The public rated datasets. A prompt context holds only what its publisher or the PIT-QMM paper states."""

from pitqmm.data.dataset import Description
from pitqmm.data.datasets import labels, splits
from pitqmm.data.datasets.published import Published
from pitqmm.ratings.scale import Scale

_LSPCQA_CONTEXT = (
    "Observers sat indoors under normal lighting, with their eyes level with the centre of a 21.5-inch Dell SE2216H "
    "monitor of 1920x1080 pixels. They viewed the cloud at a zoom of 1:1 from about 0.75 meters, which is three "
    "times its height on the screen."
)
_LSPCQA_RENDERING = "Points were drawn as 2 mm squares, in perspective, by cameras 2.5 meters from the object."
_LSPCQA_LINKS = "the links in the README of https://github.com/lyp22/ResSCNN"

_DATASETS = (
    Published(
        Description(
            name="wpc",
            scale=Scale(low=0, high=100),
            context="The score is the mean opinion of 30 observers, on a scale from 0 to 100.",
            rendering="The cloud was shown in a window of 960x960 pixels, with points one pixel wide.",
            folds={"standard": splits.WPC, "authors": splits.WPC_AUTHORS},
        ),
        download="the clouds and WPC_MOS.xlsx from https://github.com/qdushl/Waterloo-Point-Cloud-Database (the "
        "clouds are at https://drive.google.com/drive/folders/1dHDqKXgvkUhQdUzT7pJjrJ7zRnceFIkO)",
        clouds=740,
        find_labels=labels.called("WPC_MOS"),
        read_labels=labels.read_wpc,
    ),
    Published(
        Description(name="wpc2", scale=Scale(low=0, high=100), folds={"standard": splits.WPC2}),
        download="the clouds and WPC2.0_MOS.xlsx from https://github.com/qdushl/Waterloo-Point-Cloud-Database-2.0 "
        "(the clouds are at https://drive.google.com/drive/folders/1g54N3r6fb5JFrR03LHKQzCg1RBQqWijm)",
        clouds=400,
        find_labels=labels.called(r"WPC2\.0_MOS"),
        read_labels=labels.read_wpc,
    ),
    Published(
        Description(name="sjtu", scale=Scale(low=1, high=10), folds={"standard": splits.SJTU}),
        download="SJTU-PCQA with Final_MOS.mat from "
        "https://smt.sjtu.edu.cn/database/point-cloud-subjective-assessment-database/",
        clouds=378,
        find_labels=labels.called("Final_MOS", [".mat"]),
        read_labels=labels.read_sjtu,
    ),
    Published(
        Description(
            name="lspcqa",
            scale=Scale(low=1, high=5),
            labels="pseudo-MOS",
            context=_LSPCQA_CONTEXT,
            rendering=_LSPCQA_RENDERING,
            folds={"authors": splits.LSPCQA_AUTHORS},
        ),
        download=f"the whole of LS-PCQA with its sheet of 'name' and 'pseudo MOS' from {_LSPCQA_LINKS} (in place of "
        "the sheet, the lists in playground/data/ft/lspcqa_full of https://github.com/shngt/pit-qmm will do)",
        clouds=24_024,
        find_labels=labels.find_pseudo_mos,
        read_labels=labels.read_pseudo_mos,
        folders=("distortion", "all"),
        pseudo_mos=True,
    ),
    Published(
        Description(
            name="lspcqa-small",
            scale=Scale(low=1, high=5),
            context=_LSPCQA_CONTEXT,
            rendering=_LSPCQA_RENDERING,
            folds={"standard": splits.LSPCQA_SMALL, "authors": splits.LSPCQA_SMALL_AUTHORS},
        ),
        download=f"the 930 rated samples of LS-PCQA with subjectiveMOS.xlsx from {_LSPCQA_LINKS}",
        clouds=930,
        find_labels=labels.called("subjectiveMOS"),
        read_labels=labels.read_lspcqa,
        folders=("samples_with_mos",),
    ),
    Published(
        Description(name="basics", scale=Scale(low=1, high=5), folds={"standard": splits.BASICS}),
        download="BASICS with its *_mos_std_ci.csv tables from its authors (Ak et al., 'BASICS: Broad quality "
        "assessment of static point clouds in a compression scenario')",
        clouds=1_494,
        find_labels=labels.called(".*mos_std_ci"),
        read_labels=labels.read_basics,
    ),
)

CATALOGUE = {dataset.description.name: dataset for dataset in _DATASETS}
