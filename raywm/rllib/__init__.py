"""MPPVE and CEM-RL as RLlib Algorithms."""

from raywm.rllib.cem_rl import CEMRL, CEMRLConfig
from raywm.rllib.mppve import MPPVE, MPPVEConfig

__all__ = ["CEMRL", "MPPVE", "CEMRLConfig", "MPPVEConfig"]
