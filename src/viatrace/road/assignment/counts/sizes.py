"""The sizes of a Gaussian model's parts, and the observations that contradict the rest."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from viatrace.arrays import Flags, Floats

# Standard deviations from what the others predict: to be examined, and to be left out.
SUSPECT_SDS, WRONG_SDS = 2.5, 4.0
MOST_LEFT_OUT = 0.25
STEPS, STEP_GAIN = 30, 0.02  # at most; and in the log posterior, at which to stop


class LinearMisfit(NamedTuple):
    """misfit ~ N(0, the sum of `parts`, each times its variance)."""

    parts: Floats  # (sizes, counts, counts)
    misfit: Floats
    usual: Floats  # (sizes,) the mean of the prior on the logarithms of the sizes
    doubt: Floats  # and its standard deviation

    def take(self, used: Flags) -> "LinearMisfit":
        return self._replace(parts=self.parts[:, used][:, :, used], misfit=self.misfit[used])

    def precision(self, log_sds: Floats) -> tuple[Floats, float]:
        """The inverse of the covariance, and half its log determinant."""
        root = cho_factor(np.tensordot(np.exp(2 * log_sds), self.parts, 1), check_finite=False)
        inverse = cho_solve(root, np.eye(len(self.misfit)), check_finite=False)
        return inverse, float(np.log(root[0].diagonal()).sum())

    def scoring(self, log_sds: Floats) -> tuple[float, Floats, Floats]:
        """The sizes' loss, its gradient, and their average information (Gilmour et al. 1995)."""
        precision, half_log_det = self.precision(log_sds)
        pull, variances = precision @ self.misfit, np.exp(2 * log_sds)
        moved = variances[:, None] * (self.parts @ pull)
        apart = (log_sds - self.usual) / self.doubt
        loss = half_log_det + (pull @ self.misfit + apart @ apart) / 2
        gradient = variances * np.tensordot(self.parts, precision) - moved @ pull
        information = 2 * moved @ precision @ moved.T + np.diag(self.doubt**-2)
        return float(loss), gradient + apart / self.doubt, information

    def sizes(self, log_sds: Floats) -> Floats:
        """The most probable, from a start."""
        loss, gradient, information = self.scoring(log_sds)
        for _ in range(STEPS):
            step = np.linalg.solve(information, gradient)
            if step @ gradient < STEP_GAIN:
                break
            step /= max(np.abs(step).max(), 1.0)
            for share in 0.5 ** np.arange(5):
                if (scored := self.scoring(log_sds - share * step))[0] < loss:
                    break
            else:
                break
            log_sds, (loss, gradient, information) = log_sds - share * step, scored
        return log_sds

    def screened(self, log_sds: Floats) -> tuple[Flags, Floats]:
        """The counts to use, and the sizes that they give.

        Wrong counts widen the errors and so hide each other. The worst is therefore set aside
        again and again, and all are left out up to the last that proves wrong (Rosner 1983).
        """
        used = np.ones(len(self.misfit), np.bool_)
        best = used.copy(), (log_sds := self.sizes(log_sds))
        for aside in range(int(MOST_LEFT_OUT * len(used))):
            rest = self.take(used)
            worst = (surprise := rest.surprise(log_sds)).argmax()
            if surprise[worst] < SUSPECT_SDS and aside:
                break
            used[np.flatnonzero(used)[worst]] = False
            log_sds = self.take(used).sizes(log_sds)
            if rest.surprise(log_sds)[worst] > WRONG_SDS:
                best = used.copy(), log_sds
        return best

    def surprise(self, log_sds: Floats) -> Floats:
        """Standard deviations between each count and what the others predict for it."""
        precision, _ = self.precision(log_sds)
        return np.asarray(np.abs(precision @ self.misfit) / np.sqrt(precision.diagonal()))
