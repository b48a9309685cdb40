"""CEM-RL (Pourchot and Sigaud 2019): the cross-entropy method, with TD3 training some of its members."""
