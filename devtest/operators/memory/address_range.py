"""A range of addresses of which only the parts that are asked for hold memory."""

import abc

import torch


class Unavailable(Exception):
    """This machine or device cannot give such memory."""


class AddressRange(abc.ABC):
    page: int
    """Memory is mapped in whole multiples of this many bytes."""

    @abc.abstractmethod
    def map(self, start: int, size: int) -> None:
        """Makes these bytes usable, and the rest of their pages."""

    @abc.abstractmethod
    def tensor(self, start: int, size: int) -> torch.Tensor:
        """These bytes, with a storage of their own that keeps the range alive. The first must be mapped."""

    def touched(self, start: int, size: int) -> range | None:
        """The pages among these that were read or written although nobody mapped them, unless that is a fault."""
        return None
