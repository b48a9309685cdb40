"""Tasks that are made from a MuJoCo model: `MujocoTask`, and the walking of any legged robot."""
