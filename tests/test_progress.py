from types import SimpleNamespace

from mixwell import progress
from mixwell.progress import Progress


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch, capsys):
    outputs, updates = [], []

    def display(content, **keywords):
        outputs.append(content)
        return SimpleNamespace(update=lambda content, raw: updates.append(content))

    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("IPython.display.display", display)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", -1)
    Progress(show=False).log("hidden")
    shown = Progress()
    shown.log("<b>")
    with shown.bar("mixup", 4) as advance:
        for epoch in range(4):
            advance(1)
            shown.status(f"epoch {epoch}")
    assert [output["text/plain"] for output in outputs] == ["<b>"]
    assert updates[1]["text/plain"] == "<b>\nepoch 0\nmixup: 50%, 0 s left"
    assert '<progress value="2" max="4">' in updates[1]["text/html"]
    assert "<b>" not in updates[1]["text/html"]
    assert updates[-1]["text/plain"] == "<b>\nepoch 3"
    assert capsys.readouterr() == ("", "")
