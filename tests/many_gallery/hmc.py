"""Draws from ρ by Hamiltonian Monte Carlo, with all the chains in one array."""

import numpy as np

LEAPS = 5


class Hamiltonian:
    """`model` has `potential` and `gradient` of points (chains, d). Momenta are whitened by `root`."""

    def __init__(self, model, points, rng):
        self.model, self.points, self.rng = model, points, rng
        self.root, self.step = 0.1 * np.eye(points.shape[1]), 0.2

    def tune(self, rounds, length):
        """Fit the step and the metric, and give the last round's draws."""
        for _ in range(rounds):
            draws = self.run(length, is_tuning=True)[0].reshape(-1, len(self.root))
            self.root = np.linalg.cholesky(np.cov(draws.T))
        return draws

    def run(self, length, is_tuning=False):
        """Positions and their gradients, each (chains, length, d)."""
        model, rng, points = self.model, self.rng, self.points
        level, slope, kept = model.potential(points), model.gradient(points), []
        for _ in range(length):
            # Steps that vary avoid periodic orbits, and the short ones get into narrow places.
            step = self.step * rng.uniform(0.3, 1.3, (len(points), 1))
            momentum = rng.normal(size=points.shape)
            energy, new, new_slope = level + (momentum**2).sum(axis=1) / 2, points, slope
            with np.errstate(all="ignore"):  # an orbit that overflows is rejected
                for _ in range(LEAPS):
                    momentum = momentum - step / 2 * (new_slope @ self.root)
                    new = new + step * (momentum @ self.root.T)
                    new_slope = model.gradient(new)
                    momentum = momentum - step / 2 * (new_slope @ self.root)
                new_level = model.potential(new)
                rise = new_level + (momentum**2).sum(axis=1) / 2 - energy
            is_taken = rise < rng.exponential(size=len(points))
            points, slope = (
                np.where(is_taken[:, None], *pair) for pair in ((new, points), (new_slope, slope))
            )
            level = np.where(is_taken, new_level, level)
            kept.append((points, slope))
            if is_tuning:
                # At 0.45 an orbit is about a quarter of a Gaussian's period, which forgets the most.
                self.step = min(self.step * np.exp(is_taken.mean() - 0.85), 0.45)
        self.points = points
        return np.transpose(kept, (1, 2, 0, 3))
