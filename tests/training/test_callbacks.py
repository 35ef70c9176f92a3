import pytest
from helpers import TINY

import mixwell as mw


class Record(mw.Callback):
    def __init__(self, fail=False):
        self.calls, self.fail = [], fail

    def on_start(self, folder):
        self.calls.append(("start", folder))

    def on_epoch(self, run, epoch):
        if self.fail:
            raise ZeroDivisionError
        self.calls.append(("epoch", epoch.epoch))

    def on_finish(self, results):
        self.calls.append(("finish", results))

    def on_stop(self, error):
        self.calls.append(("stop", type(error)))


def test_the_hooks_are_called_in_order_and_the_last_even_after_an_error(folder, tmp_path):
    failing, resumed = Record(fail=True), Record()
    with pytest.raises(ZeroDivisionError):
        mw.train(folder, out=tmp_path, callbacks=[failing], **TINY)
    assert failing.calls == [("start", tmp_path), ("stop", ZeroDivisionError)]
    results = mw.train(folder, out=tmp_path, callbacks=[resumed], **TINY)
    assert resumed.calls == [("start", tmp_path), ("epoch", 2), ("finish", results), ("stop", type(None))]
