import gc
import sys

from gpulog.writer.messages import decode, encode


def test_a_message_in_a_cycle_is_collected_in_silence(monkeypatch):
    """A traceback holds one so after a failed write. Only Python 3.13 and later would complain."""
    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    cycle = [encode("text")]
    cycle.append(cycle)
    assert decode(cycle[0]) == "text"
    del cycle
    gc.collect()
    assert not complaints
