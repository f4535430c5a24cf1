"""Seeds every random stream that a test is likely to draw from."""

import random

import numpy as np
import torch


def seed_all(seed: int) -> None:
    # torch.manual_seed formats a stack trace for every device type that has not started.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed)
