"""A score that the images cannot support is not shown."""

import msgspec
import pytest

from mixwell.cli.output import print_scores
from mixwell.report import exports
from mixwell.report.tables import supports_rms_error
from mixwell.runs import RunDir


def test_the_rms_calibration_error_of_few_images_is_not_shown(run, capsys):
    results = RunDir(run).read_results()
    print_scores(results.runs[0], results.data.classes)
    header, row = (line.split(",") for line in exports.csv(results).splitlines())
    assert "RMS" not in capsys.readouterr().out
    assert "RMS" not in (run / "report.html").read_text()
    assert row[header.index("rms_calibration_error")] == ""


@pytest.mark.parametrize(("per_image", "is_shown"), [(2, False), (10, True)])
def test_each_corrupted_condition_needs_enough_images(run, per_image, is_shown):
    corruptions = {"images": 600, "per_image": per_image, "names": ["fog", "snow"], "severities": [1, 2, 3, 4, 5]}
    [result] = RunDir(run).read_results().runs
    result = msgspec.structs.replace(result, protocol={"images": 600, "corruptions": corruptions})
    assert supports_rms_error(result, corrupted=False)
    assert supports_rms_error(result, corrupted=True) == is_shown
