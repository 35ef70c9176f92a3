"""Tables as spreadsheets save them."""

import pytest
from helpers import write_classes
from layouts import labels_of, open_checked


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/0.png,chat é\nb/0.png,NA\n",
        "\ufeffFile Name;Class\r\na\\0.png;chat é\r\n;\r\nb\\0.png;NA",
        'My photos\n\nid\tlabel\timage\t\n1\t"chat é"\ta/0.png\t\n2\t NA \tb/0.png\t\n',
        'sep=,\npath, label\ra/0.png, "chat e\u0301"\rb/0.png, NA\r',
        "a/0.png,chat é\nb/0.png,NA\n",
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (write_classes(tmp_path, "ab", 1) / "x.csv").write_bytes(text.encode())
    data = open_checked(tmp_path / "x.csv", na_classes=["NA"])
    assert labels_of(data) == ["chat é", "NA"]
    assert list(data.splits["train"].items) == [str(tmp_path / c / "0.png") for c in "ab"]
