"""CTC loss and its gradient, against the forward algorithm and against a sum over every path."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F

from devtest import dtypes, instantiate_device_type_tests, make_tensor, parametrize, requires, run_tests
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

BLANK = 0
STEPS, CLASSES = 50, 15
TARGET_LENGTHS = [30, 25, 20]
# The gradient is the exponential of a difference between sums near 130, each rounded at every step.
GRADIENT_ATOL = {torch.float: 1e-3, torch.double: 1e-9}


def forward_algorithm(probabilities, target):
    """The loss of one sequence. Double precision holds 50 steps of probabilities, so it needs no logarithms."""
    states = [BLANK, *itertools.chain.from_iterable((label, BLANK) for label in target)]
    moves = np.eye(len(states)) + np.eye(len(states), k=1)
    for state in range(2, len(states)):
        moves[state - 2, state] = states[state] != states[state - 2]  # A blank between unequal labels is optional.
    mass = torch.tensor([1.0] + [0.0] * (len(states) - 1), dtype=torch.double)
    for emitted in probabilities[:, states]:
        mass = (mass @ torch.from_numpy(moves)) * emitted
    return -mass[-2:].sum().log()


def reference_losses(logits, targets, input_lengths):
    """The loss of each sequence, and the gradient of their sum by the logits."""
    logits = torch.from_numpy(to_numpy(logits)).requires_grad_()
    probabilities = logits.softmax(2)
    pairs = enumerate(zip(targets, input_lengths, strict=True))
    losses = torch.stack([forward_algorithm(probabilities[:steps, i], target) for i, (target, steps) in pairs])
    return to_numpy(losses), to_numpy(torch.autograd.grad(losses.sum(), logits)[0])


def random_problem(dtype, device):
    shape = (STEPS, len(TARGET_LENGTHS), CLASSES)
    logits = make_tensor(shape, dtype=dtype, device=device, low=-2, high=2, requires_grad=True)
    # Each label differs from the last but for one repeat, so every target fits in its input.
    targets = [(torch.randint(1, CLASSES - 1, (n - 1,)).cumsum(0) % (CLASSES - 1) + 1).tolist() for n in TARGET_LENGTHS]
    return logits, [[*target, target[-1]] for target in targets]


class TestCtcLoss(ReferenceTestCase):
    def check_losses(self, losses, logits, targets, input_lengths):
        expected, gradient = reference_losses(logits, targets, input_lengths)
        self.assertClose(losses, expected, logits.dtype, atol=0, rtol=100 * torch.finfo(logits.dtype).eps)
        losses.sum().backward()
        self.assertClose(logits.grad, gradient, logits.dtype, atol=GRADIENT_ATOL[logits.dtype], rtol=0)

    @requires("cudnn>=7000")
    @dtypes(torch.float)
    def test_in_the_form_that_cudnn_takes(self, device, dtype):
        # That is: float, inputs of full length, and int32 targets joined end to end on the CPU.
        logits, targets = random_problem(dtype, device)
        joined, input_lengths = to_torch(np.concatenate(targets), torch.int32), [STEPS] * len(targets)
        losses = F.ctc_loss(logits.log_softmax(2), joined, input_lengths, TARGET_LENGTHS, reduction="none")
        self.assertEqual("Cudnn" in losses.grad_fn.name(), self.device_type == "cuda")
        self.check_losses(losses, logits, targets, input_lengths)

    @parametrize("input_lengths", named(full=[STEPS] * 3, ragged=[STEPS, 40, 21]))
    @parametrize("padded", [False, True])
    @dtypes(torch.float, torch.double)
    def test_without_cudnn(self, device, dtype, padded, input_lengths):
        logits, targets = random_problem(dtype, device)
        rows = [target + [1] * (max(TARGET_LENGTHS) - len(target)) for target in targets]
        labels = to_torch(rows if padded else np.concatenate(targets), torch.int64, device)
        with torch.backends.cudnn.flags(enabled=False):
            losses = F.ctc_loss(logits.log_softmax(2), labels, input_lengths, TARGET_LENGTHS, reduction="none")
        self.check_losses(losses, logits, targets, input_lengths)

    @parametrize("reduction,reduce", named(sum=("sum", np.sum), mean=("mean", lambda x: np.mean(x / TARGET_LENGTHS))))
    @dtypes(torch.float, torch.double)
    def test_reduction(self, device, dtype, reduction, reduce):
        logits, targets = random_problem(dtype, device)
        labels, input_lengths = to_torch(np.concatenate(targets), torch.int64, device), [STEPS] * len(targets)
        loss = F.ctc_loss(logits.log_softmax(2), labels, input_lengths, TARGET_LENGTHS, reduction=reduction)
        expected, _ = reference_losses(logits, targets, input_lengths)
        self.assertClose(loss, reduce(expected), dtype, atol=0, rtol=100 * torch.finfo(dtype).eps)

    @parametrize("target", named(one_label=[2], distinct=[1, 2], repeated=[1, 1], impossible=[1, 1, 1]))
    @dtypes(torch.float, torch.double)
    def test_sums_over_every_path(self, device, dtype, target):
        steps, classes = 4, 3
        log_probs = make_tensor((steps, 1, classes), dtype=dtype, device=device, low=-2, high=2).log_softmax(2)
        probabilities = np.exp(to_numpy(log_probs)[:, 0])
        total = sum(
            probabilities[range(steps), path].prod()
            for path in itertools.product(range(classes), repeat=steps)
            if [label for label, _ in itertools.groupby(path) if label != BLANK] == target
        )
        loss = F.ctc_loss(log_probs, to_torch([target], torch.int64, device), [steps], [len(target)], reduction="sum")
        self.assertClose(loss, -np.log(total) if total else np.inf, dtype)


instantiate_device_type_tests(TestCtcLoss, globals())

if __name__ == "__main__":
    run_tests()
