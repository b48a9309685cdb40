import mujoco
import numpy as np

from raywm.reports.meshes import FEW_FACES, coarse_meshes

BALLS = """
<mujoco>
  <asset>
    <mesh name="fine" builtin="supersphere" params="200 1 1"/>
    <mesh name="plain" builtin="sphere" params="2"/>
  </asset>
  <worldbody><body><geom type="mesh" mesh="fine"/><geom type="mesh" mesh="plain"/></body></worldbody>
</mujoco>
"""


def volume(model, mesh):
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return np.linalg.det(model.mesh_vert[model.mesh_vertadr[mesh] + faces]).sum() / 6


def saved(model):
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def test_a_fine_mesh_keeps_its_shape_with_fewer_faces_and_is_put_back():
    model = mujoco.MjModel.from_xml_string(BALLS)
    before, whole, (fine, plain) = saved(model), volume(model, 0), model.mesh_facenum.tolist()
    with coarse_meshes(model):
        assert model.mesh_facenum[0] < fine / 2
        assert model.mesh_facenum[1] == plain < FEW_FACES
        assert 0.98 < volume(model, 0) / whole <= 1
    assert saved(model) == before
