import threading

from bdl_pymc import progress as module


def test_quick_work_shows_no_bar(capsys):
    with module.progress("Planning", 10, True, delay=600) as advance:
        advance(10)
    assert capsys.readouterr().err == ""


def test_a_late_bar_counts_the_work_from_before_it_was_shown(capsys, monkeypatch):
    counted, shown, start = threading.Event(), threading.Event(), module._Bar.start
    monkeypatch.setattr(module._Bar, "start", lambda bar: (counted.wait(), start(bar), shown.set()))
    with module.progress("Planning", 10, True, delay=0.001) as advance:
        advance(3)
        counted.set()
        shown.wait()
        advance(4)
    assert "7/10" in capsys.readouterr().err
