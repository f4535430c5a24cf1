"""Recurrent layers whose graph is kept and run backward again, against cells written out by hand."""

import torch

from devtest import (
    dtypes,
    instantiate_device_type_tests,
    make_tensor,
    onlyCUDA,
    parametrize,
    run_tests,
    skipCUDAIfNoCudnn,
    tol,
    toleranceOverride,
)
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy

STEPS, BATCH, FEATURES, HIDDEN, LAYERS = 5, 6, 10, 20, 2
TOLERANCES = {torch.half: tol(3e-2, 1e-2), torch.float: tol(1e-4, 1e-4)}


def elman_cell(from_input, from_hidden, hidden, memory):
    return torch.tanh(from_input + from_hidden), memory


def gru_cell(from_input, from_hidden, hidden, memory):
    reset, update, _ = torch.sigmoid(from_input + from_hidden).chunk(3, -1)
    candidate = torch.tanh(from_input[:, -HIDDEN:] + reset * from_hidden[:, -HIDDEN:])
    return (1 - update) * candidate + update * hidden, memory


def lstm_cell(from_input, from_hidden, hidden, memory):
    admit, keep, candidate, emit = (from_input + from_hidden).chunk(4, -1)
    memory = keep.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def unroll(cell, sequence, parameters):
    """The last layer's outputs. `parameters` holds two weights and two biases for each layer, in torch's order."""
    for layer in range(LAYERS):
        input_weight, hidden_weight, input_bias, hidden_bias = parameters[4 * layer : 4 * layer + 4]
        hidden = memory = sequence.new_zeros(BATCH, HIDDEN)
        outputs = []
        for step in sequence:
            from_input, from_hidden = step @ input_weight.T + input_bias, hidden @ hidden_weight.T + hidden_bias
            hidden, memory = cell(from_input, from_hidden, hidden, memory)
            outputs.append(hidden)
        sequence = torch.stack(outputs)
    return sequence


NETWORKS = named(elman=(torch.nn.RNN, elman_cell), gru=(torch.nn.GRU, gru_cell), lstm=(torch.nn.LSTM, lstm_cell))


class TestRetainedRnn(ReferenceTestCase):
    def check_repeated_backward(self, device, dtype, module, cell, *, on_cudnn):
        network = module(FEATURES, HIDDEN, num_layers=LAYERS).to(device, dtype)
        sequence = make_tensor((STEPS, BATCH, FEATURES), dtype=dtype, device=device, low=-1, high=1, requires_grad=True)
        leaves = [sequence, *network.parameters()]
        wide_leaves = [leaf.detach().cpu().double().requires_grad_() for leaf in leaves]

        output, _ = network(sequence)
        expected = unroll(cell, wide_leaves[0], wide_leaves[1:])
        self.assertEqual("Cudnn" in output.grad_fn.name(), on_cudnn)
        self.assertClose(output, to_numpy(expected), dtype)

        # A backward pass that scribbles on what the forward pass saved is right only the first time.
        for _ in range(4):
            upstream = make_tensor(output.shape, dtype=dtype, device=device, low=-1, high=1)
            gradients = torch.autograd.grad(output, leaves, upstream, retain_graph=True)
            references = torch.autograd.grad(expected, wide_leaves, upstream.cpu().double(), retain_graph=True)
            for gradient, reference in zip(gradients, references, strict=True):
                self.assertClose(gradient, to_numpy(reference), dtype)

    @toleranceOverride(TOLERANCES)
    @parametrize("module,cell", NETWORKS)
    @dtypes(torch.half, torch.float, torch.double)
    def test_without_cudnn(self, device, dtype, module, cell):
        with torch.backends.cudnn.flags(enabled=False):
            self.check_repeated_backward(device, dtype, module, cell, on_cudnn=False)

    @onlyCUDA
    @skipCUDAIfNoCudnn
    @toleranceOverride(TOLERANCES)
    @parametrize("module,cell", NETWORKS)
    @dtypes(torch.half, torch.float, torch.double)
    def test_with_cudnn(self, device, dtype, module, cell):
        self.check_repeated_backward(device, dtype, module, cell, on_cudnn=True)


instantiate_device_type_tests(TestRetainedRnn, globals())

if __name__ == "__main__":
    run_tests()
