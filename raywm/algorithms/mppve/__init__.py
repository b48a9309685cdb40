"""MPPVE (Lin et al. 2023): SAC whose critics value a plan of k actions, made in a learned model."""
