"""The node hierarchy of a glTF file, and the transforms of its nodes, GPU instances and skins."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from pitqmm.io.faults import damaged, quote
from pitqmm.io.formats.gltf.document import Document, Json, extension

INSTANCING, VISIBILITY = "EXT_mesh_gpu_instancing", "KHR_node_visibility"
_IDENTITY = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}


class Scene:
    """The default scene of a document."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.nodes: list[Json] = document.json.get("nodes", [])
        _check_hierarchy(self.nodes)
        children = {child for node in self.nodes for child in node.get("children", [])}
        self._roots = [index for index in range(len(self.nodes)) if index not in children]
        self._world_transforms = self._compute_world_transforms()

    def iterate_mesh_nodes(self) -> Iterator[int]:
        """The visible nodes that have a mesh. The order decides which points a seed samples."""
        scenes, visited = self._document.json.get("scenes"), set()
        pending = list(scenes[self._document.json.get("scene", 0)].get("nodes", []) if scenes else self._roots)
        while pending:
            node = self.nodes[index := pending.pop()]
            if index not in visited and extension(node, VISIBILITY).get("visible", True):
                visited.add(index)
                pending += node.get("children", [])
                if "mesh" in node:
                    yield index

    def count_instances(self, index: int) -> int:
        """How many copies of its mesh node `index` draws. No accessor is decoded."""
        accessors = extension(self.nodes[index], INSTANCING).get("attributes", {}).values()
        return max((self._document.json["accessors"][accessor]["count"] for accessor in accessors), default=1)

    def compute_instance_transforms(self, index: int) -> np.ndarray:
        """(k, 4, 4) transforms from the mesh of node `index` to the scene."""
        if not (attributes := extension(self.nodes[index], INSTANCING).get("attributes")):
            return self._world_transforms[index][None]
        arrays = {name.lower(): self._document.accessor(accessor) for name, accessor in attributes.items()}
        shape = (self.count_instances(index), 1)
        components = (arrays.get(key, np.tile(default, shape)).astype(float) for key, default in _IDENTITY.items())
        return self._world_transforms[index] @ _compose_transforms(*components)

    def compute_joint_transforms(self, skin_index: int) -> np.ndarray:
        """(joints, 4, 4) transforms of a skin."""
        skin = self._document.json["skins"][skin_index]
        joints = np.stack([self._world_transforms[joint] for joint in skin["joints"]])
        if "inverseBindMatrices" not in skin:
            return joints
        return joints @ self._document.accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT[: len(joints)]

    def _compute_world_transforms(self) -> dict[int, np.ndarray]:
        """The (4, 4) transform from each node's coordinates to the scene's."""
        if not self.nodes:
            return {}
        nodes = [{} if "matrix" in node else node for node in self.nodes]
        components = (np.array([node.get(key, default) for node in nodes], float) for key, default in _IDENTITY.items())
        composed, transforms = _compose_transforms(*components), {}
        pending = [(index, np.eye(4)) for index in self._roots]
        while pending:
            index, parent_transform = pending.pop()
            node = self.nodes[index]
            local = np.reshape(node["matrix"], (4, 4)).T if "matrix" in node else composed[index]
            transforms[index] = parent_transform @ local
            pending += [(child, transforms[index]) for child in node.get("children", [])]
        return transforms


def _check_hierarchy(nodes: list[Json]) -> None:
    """Refuse `nodes` unless they form disjoint trees."""
    children = [child for node in nodes for child in node.get("children", [])]
    if invalid := [child for child in children if child not in range(len(nodes))]:
        raise damaged(f"a node has the child {quote(str(invalid[0]))}, but there are only {len(nodes):,} nodes")
    if cycle := _find_cycle(nodes):
        shown = cycle if len(cycle) <= 8 else [*cycle[:4], "...", *cycle[-2:]]
        raise damaged(f"its nodes form a cycle ({' -> '.join(map(str, shown))}), so a node is its own descendant")
    if len(children) != len(set(children)):
        raise damaged("a node has two parents")


def _find_cycle(nodes: list[Json]) -> list[int]:
    """The node indices along a cycle of `children`, with the first repeated at the end; empty if there is none."""
    finished: set[int] = set()
    # The nodes on the current path of a depth-first search, in order, with their unvisited children.
    path: dict[int, Iterator[int]] = {-1: iter(range(len(nodes)))}
    while path:
        if (child := next(path[next(reversed(path))], None)) is None:
            finished.add(path.popitem()[0])
        elif child in path:
            return [*list(path)[list(path).index(child) :], child]
        elif child not in finished:
            path[child] = iter(nodes[child].get("children", []))
    return []


def _compose_transforms(translation: np.ndarray, quaternion: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(n, 4, 4) transforms from (n, 3), (n, 4) and (n, 3) numbers."""
    transforms = np.tile(np.eye(4), (len(translation), 1, 1))
    quaternion[~quaternion.any(axis=1), 3] = 1  # viewers take zeros for no rotation
    transforms[:, :3, :3] = Rotation.from_quat(quaternion).as_matrix() * scale[:, None]
    transforms[:, :3, 3] = translation
    return transforms
