import io
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from resnetkit.support.console import ConsoleProgress, Task


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def display(**console):
    file, clock = io.StringIO(), Clock()
    return ConsoleProgress(Console(file=file, **console), clock), file, clock


def test_a_log_gets_loss_rate_and_time_left_in_a_few_plain_lines():
    progress, file, clock = display()
    with progress.task("Training", 10_000, "images") as advance:
        for step in range(1, 1001):
            clock.now = step / 10
            advance(10, "loss 0.25")
            progress.tick()
    lines = file.getvalue().splitlines()
    assert lines[0] == "Training: 2%, loss 0.25, 1 min 38 s left, 100 images/s"
    assert lines[-1] == "Training: done in 1 min 40 s, loss 0.25, 100 images/s"
    assert len(lines) == 8
    assert not {"\x1b", "\r"} & set(file.getvalue())


def test_a_short_task_leaves_nothing_in_a_log():
    progress, file, _ = display()
    with progress.task("Reading", 3) as advance:
        advance(3)
        progress.tick()
    assert file.getvalue() == ""


def test_a_step_with_nothing_to_count_reaches_a_log_only_if_it_is_long():
    progress, file, clock = display()
    with progress.task("Loading"):
        clock.now = 5
        progress.tick()
        assert file.getvalue() == ""
        clock.now = 20
        progress.tick()
    assert file.getvalue().splitlines() == ["Loading: 20 s", "Loading: done in 20 s"]


def test_what_was_done_before_resuming_does_not_count_towards_the_rate():
    progress, file, clock = display()
    with progress.task("Training", 1000, "images") as advance:
        advance(900)
        clock.now = 5
        advance(50)
        progress.tick()
    assert "95%, 5 s left, 10 images/s" in file.getvalue()


def test_the_time_left_does_not_grow_during_a_step():
    task = Task("Predicting", 100, "images", 0, 50, latest=10)
    assert task.facts(10) == task.facts(14) == ["50%", "10 s left", "5.0 images/s"]


def test_the_time_left_allows_for_slower_work_to_come():
    assert "30 s left" in Task("Training", 100, "images", 0, 50, slowdown=3).facts(10)


@given(st.integers(20, 200), st.integers(0, 1200))
def test_the_line_fits_the_terminal_and_keeps_the_share(width, done):
    line = Task("訓練 training", 1000, "images", 0, done, "epoch 3/10, loss 0.123").line(10, width).plain
    assert cell_len(line) <= width
    assert "%" in line
    assert width < 80 or "loss 0.123" in line


def test_a_terminal_shows_nested_tasks_and_gets_its_cursor_back_after_an_error():
    progress, file, clock = display(force_terminal=True, force_interactive=True, _environ={"TERM": "xterm"})
    with (
        pytest.raises(KeyboardInterrupt),
        progress.task("Outer", 2),
        progress.task("Inner", unit="bytes") as advance,
    ):
        clock.now = 2
        advance(8_000_000)
        progress.note("between")
        raise KeyboardInterrupt
    shown = file.getvalue()
    assert all(text in shown for text in ("Outer", "Inner", "4.0 MB/s", "between"))
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_the_bar_makes_way_for_results_and_comes_back(monkeypatch):
    progress, file, _ = display(force_terminal=True, force_interactive=True, _environ={"TERM": "xterm"})
    monkeypatch.setattr("sys.stdout", file)
    monkeypatch.setattr(file, "isatty", lambda: True, raising=False)
    with progress.task("Predicting", 2), progress.aside():
        print("a row")
    before, after = file.getvalue().split("a row\n")
    assert before.endswith("\x1b[2K")  # erases the line
    assert "Predicting" in before
    assert "Predicting" in after


def test_a_notebook_rewrites_one_line(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    progress = ConsoleProgress()
    with progress.task("Training", 4) as advance:
        advance(1)
        progress.tick()
    shown = capsys.readouterr().err
    assert shown.startswith("\rTraining")
    assert "25%" in shown
    assert not {"\x1b", "\n"} & set(shown)


def test_notes_stay_text():
    progress, file, _ = display(width=10)
    progress.note("[bold]:smile:[/] \x1b[2J caf\udce9.jpg")
    assert file.getvalue() == "[bold]:smile:[/] \\x1b[2J caf\\udce9.jpg\n"


def test_no_thread_outlives_its_task():
    before = threading.active_count()
    with display()[0].task("Reading"):
        assert threading.active_count() == before + 1
    assert threading.active_count() == before
