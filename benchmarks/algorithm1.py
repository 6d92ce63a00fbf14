"""Algorithm 1 of Iwata and Marumo (2020) in plain PyTorch, on the paper's schedule: the baseline for co-occurrence.

It shares no code with cobayes. Where the paper is silent, the counts start at independence, alpha at 1 and the final
ReLUs alive; the loss is summed over a batch; weight decay is on the networks alone; and the epoch that is kept is the
one whose tables give the validation records the highest probability.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

EPOCHS = 1000
_BATCH, _RATE, _DECAY, _DROPOUT, _HIDDEN, _LAMBDA = 512, 0.01, 0.01, 0.1, 32, 0.5


def _network(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in (inputs, _HIDDEN):
        layers += [nn.Linear(size, _HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT)]
    last = nn.Linear(_HIDDEN, outputs)
    if outputs > 1:
        return nn.Sequential(*layers, last)
    nn.init.ones_(last.bias)
    return nn.Sequential(*layers, last, nn.ReLU())


def _log_polya(counts: Tensor, beta: Tensor) -> Tensor:
    """Eq. 9, less the constant U!."""
    cells = (counts + beta).lgamma() - (counts + 1).lgamma() - beta.lgamma()
    return (cells.sum(1) + beta.sum(1).lgamma() - (counts + beta).sum(1).lgamma()).sum()


def epochs(
    totals: np.ndarray, population: float, records: np.ndarray, validation: np.ndarray, features: np.ndarray
) -> Iterator[np.ndarray]:
    """After each epoch, the best counts so far, for the pairs (0, 1), (0, 2), ..., (1, 2), ..."""
    y, s, sample, held = (torch.tensor(each, dtype=torch.float32) for each in (totals, features, records, validation))
    i, j = torch.triu_indices(len(y), len(y), 1)

    def table(both: Tensor, first: Tensor, second: Tensor, size: float) -> Tensor:
        return torch.stack([size - first - second + both, second - both, first - both, both], 1).clamp(min=0)

    seen, unseen = (table((r.T @ r)[i, j], r.sum(0)[i], r.sum(0)[j], len(r)) for r in (sample, held))
    independent = table(y[i] * y[j] / population, y[i], y[j], population) / population
    low, high = (y[i] + y[j] - population).clamp(min=0), torch.minimum(y[i], y[j])
    free = ((population * independent[:, 3] - low) / (high - low)).nan_to_num(0.5).logit(1e-6).requires_grad_()
    log_alpha, size = torch.zeros((), requires_grad=True), s.shape[1]
    shapes = [(size, _HIDDEN), (_HIDDEN, 1), (size, _HIDDEN), (_HIDDEN, 1), (2 * size, 1)]
    networks = phi_0, rho_0, phi_1, rho_1, f_01 = nn.ModuleList(_network(*shape) for shape in shapes)
    groups = [{"params": networks.parameters(), "weight_decay": _DECAY}, {"params": [free, log_alpha]}]
    optimiser, best, best_score = torch.optim.Adam(groups, _RATE), None, -torch.inf
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(i)).split(_BATCH):
            a, b = s[i[batch]], s[j[batch]]
            cells = [rho_0(phi_0(a) + phi_0(b)), f_01(torch.cat([a, b], 1)), f_01(torch.cat([b, a], 1))]
            learned = torch.cat([*cells, rho_1(phi_1(a) + phi_1(b))], 1)  # Eq. 6-7
            beta = log_alpha.exp() * independent[batch] + learned + 1e-8  # Eq. 5
            both = torch.lerp(low[batch], high[batch], free[batch].sigmoid())  # Eq. 8
            latent = _log_polya(table(both, y[i[batch]], y[j[batch]], population), beta)
            optimiser.zero_grad()
            (-_LAMBDA * latent - (1 - _LAMBDA) * _log_polya(seen[batch], beta)).backward()  # Eq. 10
            optimiser.step()
        both = torch.lerp(low, high, free.detach().sigmoid())
        score = float((unseen * (table(both, y[i], y[j], population) + 0.5).log()).sum())
        if best is None or score > best_score:
            best, best_score = both.numpy(), score
        yield best
