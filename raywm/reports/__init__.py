"""Plots, tables, videos and exports, made from run folders."""
