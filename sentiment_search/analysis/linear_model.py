"""A linear model of the configurations' mean scores, with confidence intervals for its contrasts.

A contrast is a weighted sum of the mean scores. Its variance has three components:

- sampling of the validation texts, which all trials share;
- seeds: the variance between a configuration's replicates;
- interactions that the model omits, estimated from its residuals. This component is weighted by
  1 - `grid_fraction`, so it is zero for a full factorial design.

`overlap` is the variance from random disagreement on single texts. Every component includes it, so
it is subtracted from the first. docs/method.md has the formulas. `dof` is degrees of freedom.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from sentiment_search.analysis.metrics import Scorer

type Term = tuple[int, ...]
"""The factor indices of a main effect or an interaction."""

type LevelPair = tuple[int, int]
"""The indices of a level and of the baseline that it is compared with."""

type _VarianceComponent = tuple[float, float, float]  # variance, overlap, dof

_EPSILON = 1e-8


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A contrast and its confidence interval.

    The interval is unbounded if there are too few texts, or no estimate of the seed variance.
    """

    value: float
    low: float = -math.inf
    high: float = math.inf
    min_half_width: float
    """The interval's half-width with infinitely many trials on the same validation texts."""


NOT_ESTIMABLE = Estimate(value=math.nan, low=math.nan, high=math.nan, min_half_width=math.nan)


@functools.cache
def _build_sum_coding(level_count: int) -> np.ndarray:
    """Return sum-to-zero codes [levels, levels - 1], which average equally over other factors."""
    return np.vstack([np.eye(level_count - 1), -np.ones((1, level_count - 1))])


class Design:
    """The configurations that ran, with statistics of their replicates."""

    def __init__(
        self, levels: np.ndarray, unit_scores: np.ndarray, level_counts: list[int], scorer: Scorer
    ) -> None:
        """`levels` and `unit_scores` are as in `Replicates`. `level_counts` is [factors]."""
        self.level_counts, self.max_influence = level_counts, scorer.max_influence
        self.unit_count = unit_scores.shape[1]
        self.levels, group_indices = np.unique(levels, axis=0, return_inverse=True)
        samples = [unit_scores[group_indices.ravel() == i] for i in range(len(self.levels))]
        self.seed_counts = np.array([len(sample) for sample in samples])
        self.scores = np.array([sample.mean(dtype=float) for sample in samples])
        unit_means = np.array([sample.mean(axis=0, dtype=np.float32) for sample in samples])
        centered = unit_means - self.scores[:, None].astype(np.float32)
        self.covariance = (centered @ centered.T).astype(float) / (
            self.unit_count * max(self.unit_count - 1, 1)
        )
        """[configurations, configurations]: the covariance of `scores` due to text sampling."""
        self.seed_variance, self.seed_overlap = np.zeros((2, len(samples)))
        is_replicated = self.seed_counts > 1
        for i in np.flatnonzero(is_replicated):
            deviations, dof = samples[i] - unit_means[i], self.seed_counts[i] - 1
            self.seed_variance[i] = (deviations.mean(axis=1) ** 2).sum() / dof
            self.seed_overlap[i] = deviations.var(axis=1).sum() / self.unit_count / dof
        if is_replicated.any():
            for values in (self.seed_variance, self.seed_overlap):
                values[~is_replicated] = values[is_replicated].mean()

    def encode_term(self, term: Term) -> np.ndarray:
        """Return the design matrix columns of `term`, with a row per configuration."""
        columns = np.ones((len(self.levels), 1))
        for factor in term:
            codes = _build_sum_coding(self.level_counts[factor])[self.levels[:, factor]]
            columns = (columns[:, :, None] * codes[:, None]).reshape(len(codes), -1)
        return columns


class EffectsModel:
    """Ordinary least squares on the mean scores of `design`, with an intercept and `terms`."""

    def __init__(self, design: Design, terms: Sequence[Term]) -> None:
        self.design = design
        blocks = [design.encode_term(term) for term in [(), *terms]]
        offsets = np.cumsum([block.shape[1] for block in blocks])
        self._column_offsets = dict(zip(terms, offsets, strict=False))
        self._matrix = np.hstack(blocks)
        self._pseudoinverse = np.linalg.pinv(self._matrix, rcond=_EPSILON)
        self.annihilator = np.eye(len(design.levels)) - self._matrix @ self._pseudoinverse
        self.residuals = self.annihilator @ design.scores
        self.residual_dof = round(float(np.trace(self.annihilator)))

    def compute_weights(self, term: Term, pairs: Sequence[LevelPair]) -> np.ndarray | None:
        """Return a contrast's weights [configurations], or None if it is not estimable.

        `pairs` has one entry per factor of `term`. Two pairs give a difference of differences.
        """
        codings = [_build_sum_coding(self.design.level_counts[factor]) for factor in term]
        differences = [codes[a] - codes[b] for codes, (a, b) in zip(codings, pairs, strict=True)]
        block, offset = functools.reduce(np.kron, differences), self._column_offsets[term]
        contrast = np.zeros(self._matrix.shape[1])
        contrast[offset : offset + len(block)] = block
        weights = contrast @ self._pseudoinverse
        return weights if np.allclose(weights @ self._matrix, contrast, atol=1e-6) else None

    def compute_variance_inflation(self, term: Term, weights: np.ndarray) -> float:
        """Return the variance of a contrast, relative to an orthogonal design of the same size."""
        orthogonal_variance = math.prod(2 * self.design.level_counts[factor] for factor in term)
        return float(weights @ weights) * len(weights) / orthogonal_variance

    def estimate_contrast(self, term: Term, pairs: Sequence[LevelPair], alpha: float) -> Estimate:
        """Estimate the contrast `pairs` of `term`, with an interval of confidence 1 - `alpha`."""
        design, weights = self.design, self.compute_weights(term, pairs)
        if weights is None:
            return NOT_ESTIMABLE
        value = float(weights @ design.scores)
        # The effective sampling fraction of the grid: 1 for a full factorial design.
        inflation = self.compute_variance_inflation(term, weights)
        grid_fraction = min(1, len(weights) / math.prod(design.level_counts) / inflation)
        seed_dof = int((design.seed_counts - 1).sum())
        if not self.residual_dof and (not seed_dof or grid_fraction < 1 - _EPSILON):
            return Estimate(value=value, min_half_width=0)
        if seed_dof < min(self.residual_dof, len(weights) / 2):
            grid_fraction = 0  # too few replicates; the residuals include the seed variance
        components = []
        if grid_fraction:
            components.append((grid_fraction, self._estimate_seed_variance(weights**2)))
        if grid_fraction < 1 - _EPSILON:
            components.append((1 - grid_fraction, self._estimate_residual_variance(weights**2)))

        total_overlap = sum(fraction * overlap for fraction, (_, overlap, _) in components)
        text_variance = weights @ design.covariance @ weights - total_overlap
        # At least `max_influence`: levels that agree on a small sample may differ on other texts.
        text_standard_error = math.sqrt(max(design.max_influence**2, text_variance))
        min_half_width = -special.stdtrit(design.unit_count - 1, alpha / 2) * text_standard_error
        if not min_half_width < 1:  # NaN, or wider than any possible effect
            return Estimate(value=value, min_half_width=math.inf)
        squared_trial_error = sum(
            fraction * special.stdtrit(dof, alpha / 2) ** 2 * max(variance, overlap)
            for fraction, (variance, overlap, dof) in components
        )
        half_width = math.sqrt(min_half_width**2 + squared_trial_error)
        low, high = value - half_width, value + half_width
        return Estimate(value=value, low=low, high=high, min_half_width=min_half_width)

    def _estimate_seed_variance(self, squared_weights: np.ndarray) -> _VarianceComponent:
        design = self.design
        coefficients, is_replicated = squared_weights / design.seed_counts, design.seed_counts > 1
        # A configuration with one seed uses the mean variance of the replicated configurations.
        pooled = (coefficients + coefficients[~is_replicated].sum() / is_replicated.sum())[
            is_replicated
        ]
        observed = (
            design.seed_variance[is_replicated] + design.seed_overlap[is_replicated] + _EPSILON**2
        )
        # Satterthwaite's approximation: the smaller of equal-variance and observed-variance dof.
        dof = min(
            summands.sum() ** 2 / (summands**2 / (design.seed_counts[is_replicated] - 1)).sum()
            for summands in (pooled, pooled * observed)
        )
        return coefficients @ design.seed_variance, coefficients @ design.seed_overlap, dof

    def _estimate_residual_variance(self, squared_weights: np.ndarray) -> _VarianceComponent:
        """Return a contrast's heteroscedasticity-consistent (HC2) variance, overlap and dof."""
        diagonal = np.diag(self.annihilator)  # 1 - leverage
        has_residual = diagonal > _EPSILON
        pooled_weight = squared_weights[~has_residual].sum() / has_residual.sum()
        coefficients = (squared_weights + pooled_weight) / np.where(has_residual, diagonal, np.inf)
        # Satterthwaite's approximation, with equal variances.
        dof = (coefficients @ diagonal) ** 2 / (coefficients @ self.annihilator**2 @ coefficients)
        return coefficients @ self.residuals**2, coefficients @ self._residual_overlap, dof

    @functools.cached_property
    def _residual_overlap(self) -> np.ndarray:
        product = self.annihilator @ self.design.covariance
        return np.asarray((product * self.annihilator).sum(axis=1))
