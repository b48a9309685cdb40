"""A robot's file as a scene. A URDF holds only the body, so it gets a free joint, motors and a floor."""

import os
from pathlib import Path

import mujoco

from raywm.errors import InputError
from raywm.worlds.robots.model import KEY, ModelSource, is_mjcf_text, loading

MESH_SUFFIXES = (".stl", ".obj", ".msh")
FLOOR = """
<mujoco>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.6 0.75 0.9" rgb2="1 1 1" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.5 0.6 0.7" rgb2="0.4 0.5 0.6" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>
  <worldbody>
    <light directional="true" pos="0 0 3" dir="-0.3 0.3 -1" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 1" material="tiles"/>
  </worldbody>
</mujoco>
"""


def is_urdf(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".urdf")


def load_scene(source: ModelSource) -> mujoco.MjSpec:
    """From an MJCF or URDF file, MJCF text, or a spec, which is copied."""
    if isinstance(source, mujoco.MjModel):
        raise InputError("a robot's motors are rebuilt, so give its file or an MjSpec, and not an MjModel.", KEY)
    with loading():
        if isinstance(source, mujoco.MjSpec):
            return source.copy()
        if is_mjcf_text(source):
            return mujoco.MjSpec.from_string(source)
        spec = mujoco.MjSpec.from_file(os.fspath(source))
        if is_urdf(source):
            _complete(spec)
            _find_meshes(spec, Path(source))
        return spec


def _complete(spec: mujoco.MjSpec) -> None:
    if not spec.geoms:
        raise InputError("no link has a <collision> element, so the robot cannot stand. Give its feet one.", KEY)
    for body in spec.bodies[1:]:
        # MuJoCo merges a link on a fixed joint, such as a foot, into its parent. Its name lives on in its geom.
        if body.geoms and not body.geoms[0].name and spec.geom(body.name) is None:
            body.geoms[0].name = body.name
        # Neighbouring links often overlap, since other simulators let them pass through each other.
        for geom in body.geoms:
            geom.conaffinity = 0
    driven = [
        joint for joint in spec.joints if joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
    ]
    if not driven:
        raise InputError("the robot has no revolute, continuous or prismatic joint, so it cannot move.", KEY)
    for joint in driven:  # MuJoCo has read each one's `effort` as the limit of its torque.
        spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    if not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
        spec.worldbody.first_body().add_freejoint()
    spec.compiler.balanceinertia = True
    spec.attach(mujoco.MjSpec.from_string(FLOOR), prefix="scene/", frame=spec.worldbody.add_frame())


def _find_meshes(spec: mujoco.MjSpec, urdf: Path) -> None:
    """MuJoCo cannot follow `package://`. Reading the files here also shows a run which of them to copy."""
    assets: dict[str, bytes] = {}
    for mesh in spec.meshes:
        path = _mesh_path(mesh.file, urdf.parent, spec.meshdir)
        mesh.file = f"{len(assets)}{path.suffix}"
        assets[mesh.file] = path.read_bytes()
    spec.meshdir = ""
    spec.assets = assets


def _mesh_path(name: str, folder: Path, meshdir: str) -> Path:
    """A package's folder may have any name, and holds the URDF or the folder that it is in."""
    written = Path(name.removeprefix("package://").removeprefix("file://"))
    if written.suffix.lower() not in MESH_SUFFIXES:
        raise InputError(f"MuJoCo cannot read the collision mesh {name}. Convert it to STL or OBJ.", KEY)
    for first in range(len(written.parts)):
        for base in (folder / meshdir, folder, folder.parent):
            path = base.joinpath(*written.parts[first:])
            if path.is_file():
                return path
    raise InputError(f"the mesh {name} is neither below the URDF's folder nor below the one above it.", KEY)
