"""LayerNorm, the dueling head, HL-Gauss and Adam, each in one pass."""

import math

import numpy as np

from agent.core.jit import vectorized

_NORM_EPS = 1e-5  # PyTorch's
f32 = np.float32


@vectorized
def normalize(
    inputs: np.ndarray, gain: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """LayerNorm and ReLU. Standardises `inputs` in place. Also gives each row's 1 / deviation."""
    out, inverses = np.empty_like(inputs), np.empty(len(inputs), f32)
    width = inputs.shape[1]
    for row in range(len(inputs)):
        mean = variance = f32(0)
        for at in range(width):
            mean += inputs[row, at]
        mean /= f32(width)
        for at in range(width):
            variance += (inputs[row, at] - mean) * (inputs[row, at] - mean)
        inverses[row] = inverse = f32(1 / math.sqrt(variance / width + _NORM_EPS))
        for at in range(width):
            inputs[row, at] = standard = (inputs[row, at] - mean) * inverse
            out[row, at] = max(standard * gain[at] + bias[at], f32(0))
    return out, inverses


@vectorized
def normalize_backward(
    grad: np.ndarray,
    standard: np.ndarray,
    inverses: np.ndarray,
    gain: np.ndarray,
    gain_grad: np.ndarray,
    bias_grad: np.ndarray,
) -> None:
    """Turns `grad`, which has passed the ReLU, into that of the inputs."""
    width = grad.shape[1]
    gain_grad[:], bias_grad[:] = 0, 0
    for row in range(len(grad)):
        mean = slope = f32(0)
        for at in range(width):
            gain_grad[at] += grad[row, at] * standard[row, at]
            bias_grad[at] += grad[row, at]
        for at in range(width):
            mean += grad[row, at] * gain[at]
            slope += grad[row, at] * gain[at] * standard[row, at]
        mean, slope, inverse = mean / f32(width), slope / f32(width), inverses[row]
        for at in range(width):
            grad[row, at] = (grad[row, at] * gain[at] - mean - slope * standard[row, at]) * inverse


@vectorized
def _exp(x: np.float32) -> np.float32:
    """For x <= 0, as a short series and six squarings. The library's is not vectorised."""
    y = max(x, f32(-30)) * f32(1 / 64)
    power = f32(1 / 720) + y * f32(1 / 5040)
    for coefficient in (f32(1 / 120), f32(1 / 24), f32(1 / 6), f32(1 / 2), f32(1), f32(1)):
        power = coefficient + y * power
    for _ in range(6):
        power *= power
    return power


@vectorized
def dueling_values(advantages: np.ndarray, values: np.ndarray, support: np.ndarray) -> np.ndarray:
    """The Q-values. Leaves the logits, less each action's largest, in `advantages`."""
    batch, actions, atoms = advantages.shape
    q, shared = np.empty((batch, actions), f32), np.empty(atoms, f32)
    powers, share = np.empty((actions, atoms), f32), f32(1 / actions)
    flat_powers, flat_logits = powers.reshape(-1), advantages.reshape(batch, -1)
    for row in range(batch):
        for atom in range(atoms):
            shared[atom] = values[row, atom]
        for action in range(actions):
            for atom in range(atoms):
                shared[atom] -= share * advantages[row, action, atom]
        for action in range(actions):
            largest = f32(-1e30)
            for atom in range(atoms):
                largest = max(largest, advantages[row, action, atom] + shared[atom])
            for atom in range(atoms):
                advantages[row, action, atom] += shared[atom] - largest
        for at in range(actions * atoms):
            flat_powers[at] = _exp(flat_logits[row, at])
        for action in range(actions):
            total = weighted = f32(0)
            for atom in range(atoms):
                total += powers[action, atom]
                weighted += powers[action, atom] * support[atom]
            q[row, action] = weighted / total
    return q


@vectorized
def histogram_loss(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, edges: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's loss, and the gradient of their weighted sum. The largest logit must be 0."""
    batch, atoms = logits.shape
    losses, grad, below = np.zeros(batch, f32), np.empty_like(logits), np.empty(atoms + 1, f32)
    for row in range(batch):
        centre = math.copysign(math.log1p(abs(targets[row])), targets[row])
        centre = min(max(centre, edges[0]), edges[-1])
        for edge in range(atoms + 1):
            distance = (edges[edge] - centre) / (sigma * math.sqrt(2))
            below[edge] = math.erf(distance) if abs(distance) < 4 else math.copysign(1, distance)
        total = f32(0)
        for atom in range(atoms):
            grad[row, atom] = _exp(logits[row, atom])
            total += grad[row, atom]
        losses[row] = math.log(total)
        for atom in range(atoms):
            wanted = (below[atom + 1] - below[atom]) / (below[atoms] - below[0])
            losses[row] -= wanted * logits[row, atom]
            grad[row, atom] = weights[row] * (grad[row, atom] / total - wanted)
    return losses, grad


@vectorized
def dueling_backward(
    hidden: np.ndarray,
    actions: np.ndarray,
    grad: np.ndarray,
    advantage: np.ndarray,
    value: np.ndarray,
    grads: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> np.ndarray:
    """Only the action taken has a gradient. The others share minus its mean, which is summed once.

    `advantage` is shaped (input, action, atom). Returns the gradient of `hidden`, after its ReLU.
    """
    advantage_grad, advantage_bias_grad, value_grad, value_bias_grad = grads
    inputs, count, atoms = advantage.shape
    hidden_grad, share = np.zeros_like(hidden), f32(1 / count)
    shared, live = np.empty(atoms, f32), np.empty(len(hidden) + 1, np.uint32)
    for unit in range(inputs):
        found = np.uint64(0)
        for row in range(len(hidden)):
            live[found] = row
            found += np.uint64(hidden[row, unit] != 0)
        for atom in range(atoms):
            shared[atom], value_grad[unit, atom] = value[unit, atom], 0
        for action in range(count):
            for atom in range(atoms):
                shared[atom] -= share * advantage[unit, action, atom]
        for at in range(found):
            sample, total = live[at], f32(0)
            taken, strength = np.uint64(actions[sample]), hidden[sample, unit]
            for atom in range(atoms):
                total += grad[sample, atom] * (advantage[unit, taken, atom] + shared[atom])
                value_grad[unit, atom] += strength * grad[sample, atom]
            hidden_grad[sample, unit] = total
        for action in range(count):
            for atom in range(atoms):
                advantage_grad[unit, action, atom] = -share * value_grad[unit, atom]
        for at in range(found):
            sample = live[at]
            taken, strength = np.uint64(actions[sample]), hidden[sample, unit]
            for atom in range(atoms):
                advantage_grad[unit, taken, atom] += strength * grad[sample, atom]
    value_bias_grad[:], advantage_bias_grad[:] = 0, 0
    for row in range(len(hidden)):
        for atom in range(atoms):
            value_bias_grad[atom] += grad[row, atom]
            advantage_bias_grad[actions[row], atom] += grad[row, atom]
    for action in range(count):
        for atom in range(atoms):
            advantage_bias_grad[action, atom] -= share * value_bias_grad[atom]
    return hidden_grad


@vectorized
def adam(
    weights: np.ndarray,
    grads: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    averages: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Weight decay, Adam and the moving average, on flat arrays."""
    keep, first, second, step, correction, eps, follow = rates
    for at in range(len(weights)):
        grad = grads[at]
        means[at] = mean = means[at] + first * (grad - means[at])
        squares[at] = square = squares[at] + second * (grad * grad - squares[at])
        weights[at] = weight = keep * weights[at] - step * mean / (
            np.sqrt(square) * correction + eps
        )
        averages[at] += follow * (weight - averages[at])
