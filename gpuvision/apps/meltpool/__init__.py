"""Watching the melt pool in laser powder-bed fusion."""

from gpuvision.apps.meltpool.pipelines import features
from gpuvision.apps.meltpool.simulation import Simulation, simulate

__all__ = ["Simulation", "features", "simulate"]
