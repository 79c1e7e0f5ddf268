"""How often `locate` names a fault in a clean cloud, and what it says of real files.

python benchmarks/locate.py TEST_MESHES [--files FILE...] [--model DIR ...]

`pitqmm starter --task localisation` prints the accuracy on the paper's task.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import pitqmm
from pitqmm.common.folders import expand_folders
from pitqmm.data.synth.variants import Variant
from pitqmm.io.read import SUFFIXES
from pitqmm.scoring.results import describe_finding


def clean_clouds(meshes):
    for source in expand_folders([meshes], SUFFIXES):
        yield "sampled", source.stem, pitqmm.read_cloud(source)
        yield "voxelised", source.stem, Variant(source, 0, 0, 0, grid="watertight").make()
        yield "voxelised, turned and mottled", source.stem, Variant(source, 1, 0, 5, grid="watertight").make()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--files", type=Path, nargs="+", default=(), metavar="FILE")
    parser.add_argument("--model", nargs="+", default=[None], help="several are tried on the same clouds")
    args = parser.parse_args()
    models, alarms = {name or "starter": pitqmm.load(name) for name in args.model}, defaultdict(list)
    files = (("files", path.name, path) for path in args.files)
    for clouds in (files, clean_clouds(args.meshes)):
        for group, name, cloud in clouds:
            for model, scorer in models.items():
                found = scorer.locate(cloud)
                alarms[model, group].append(bool(found.octant))
                if found.octant:
                    said = describe_finding(found.distortion, found.octant, found.confidence)
                    print(f"{model}: {name} ({group}): {said}", *found.out_of_range, flush=True)
    for (model, group), raised in sorted(alarms.items()):
        print(f"{model}, {group}: alarms on {sum(raised)} of {len(raised)}")


if __name__ == "__main__":
    main()
