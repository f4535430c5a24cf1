import torch

from devtest.checker.memory.recycling import empty, recycling

CPU = torch.device("cpu")


def test_memory_is_handed_out_again_only_when_nothing_refers_to_it():
    with recycling():
        first = empty((2**19,), torch.float32, CPU)
        address, view = first.data_ptr(), first[5:].numpy()
        del first
        second = empty((2**19,), torch.float32, CPU)
        assert second.data_ptr() != address
        del view
        assert empty((2**9, 2**9), torch.float64, CPU).data_ptr() == address
