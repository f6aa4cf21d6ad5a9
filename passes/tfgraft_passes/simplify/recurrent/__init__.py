"""Loops that compute a standard recurrent cell become LSTM, GRU and RNN nodes."""

from tfgraft_passes.simplify.recurrent.fuse import FuseRecurrent

__all__ = ["FuseRecurrent"]
