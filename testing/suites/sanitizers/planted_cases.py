"""Cases that pass with no sanitizer. findings_test.py runs each planted bug between two right cases."""

import ctypes
from pathlib import Path

import torch

SHIFT, REVERSE, SWAP_PAIRS = range(3)
LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("libplanted.so")))


def launch(kernel, x, argument):
    y = torch.zeros_like(x)
    torch.cuda.synchronize()
    assert LIBRARY.launch(kernel, ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), argument) == 0


def launch_the_right_kernels(device):
    for kernel, argument in [(SHIFT, 0), (REVERSE, 1), (SWAP_PAIRS, 16)]:
        launch(kernel, torch.ones(64, device=device), argument)


def test_before(device):
    launch_the_right_kernels(device)


def test_memcheck(device):
    launch(SHIFT, torch.ones(64, device=device), 1)


def test_racecheck(device):
    launch(REVERSE, torch.ones(64, device=device), 0)


def test_synccheck(device):
    launch(SWAP_PAIRS, torch.ones(64, device=device), 18)


def test_initcheck(device):
    launch(SHIFT, torch.empty(64, device=device), 0)


def test_after(device):
    launch_the_right_kernels(device)
