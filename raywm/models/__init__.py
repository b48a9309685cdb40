"""Torch models: VAE, MDN-RNN, dynamics ensemble, actors and critics."""
