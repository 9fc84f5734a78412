"""Backbones, and the cache of what their frozen part computes."""
