"""How the writer's thread shares its time between requests and rows."""

import os
from unittest import mock

from gpulog.writer import file_thread
from gpulog.writer.messages import Close, Done, SetAttribute


def test_requests_that_never_cease_leave_time_for_rows_and_commits(monkeypatch):
    """As when several threads set attributes, and the disk is slow."""
    file = mock.Mock(is_writing=True)
    monkeypatch.setattr(file_thread, "OpenFile", lambda *arguments: file)
    requests = [Close(), *(SetAttribute("", "count", count) for count in range(5))]

    def handle(request):
        if requests:
            thread.post(1, requests.pop())
        return Done()

    file.handle.side_effect = handle
    handles = [os.open(os.devnull, os.O_RDONLY), *os.pipe()]
    thread = file_thread.FileThread(1, None, handles, 0, lambda ticket, answer: None)
    thread.post(1, requests.pop())
    thread.run()
    calls = [name for name, *_ in file.method_calls]
    assert calls == ["describe", *["handle", "work"] * 5, "handle"]
