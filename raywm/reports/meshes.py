"""Fewer triangles for MuJoCo to draw. A robot's CAD meshes may have ten for each pixel that it covers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

FEW_FACES = 2000  # A mesh with no more is drawn as it is.
CELLS = 32  # Along the radius of an average body, or across a smaller mesh. A cell is then about two pixels wide.
_BY_FACE = ("mesh_face", "mesh_facenormal", "mesh_facetexcoord")


@contextlib.contextmanager
def coarse_meshes(model: Any) -> Iterator[None]:
    """A renderer that is made within the block keeps the coarse meshes. The model gets its own back for the physics."""
    saved = {name: getattr(model, name).copy() for name in (*_BY_FACE, "mesh_facenum")}
    try:
        for mesh in np.flatnonzero(model.mesh_facenum > FEW_FACES).tolist():
            _coarsen(model, mesh)
        yield
    finally:
        for name, values in saved.items():
            getattr(model, name)[:] = values


def _coarsen(model: Any, mesh: int) -> None:
    """Vertex clustering: one vertex stands for all in its cell of a grid, and the faces that collapse are dropped."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    length = min(model.stat.meansize, np.ptp(vertices, axis=0).max())
    cells = ((vertices - vertices.min(0)) * CELLS / length).astype(np.int64)
    _, chosen, cell_of = np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), True, True)
    first = model.mesh_faceadr[mesh]
    faces = model.mesh_face[first:][: model.mesh_facenum[mesh]]
    faces[:] = chosen[cell_of[faces]]
    kept = np.flatnonzero((faces != np.roll(faces, 1, 1)).all(1))
    for name in _BY_FACE:
        rows = getattr(model, name)[first:]
        rows[: len(kept)] = rows[kept]
    model.mesh_facenum[mesh] = len(kept)
