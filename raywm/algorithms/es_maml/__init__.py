"""ES-MAML: evolve a policy that adapts well (Song et al. 2020)."""
