"""Rewrites a model's graph to use the best operators for the device."""

from resnetkit.acceleration.accelerated import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate"]
