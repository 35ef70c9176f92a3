"""Rebuild a folder's verdict and report from what it stores."""

from mixwell.experiments.summary import read_scored_runs, summarise
from mixwell.files import PathLike
from mixwell.report.results import ResultsDict
from mixwell.report.write import write_report
from mixwell.runs import ComparisonDir, open_folder


def rebuild_report(folder: PathLike) -> ResultsDict:
    """Write a folder's report again, and a comparison's verdict and tables too, as `mixwell report` does.

    Nothing is trained or scored, and neither the data nor your own code is needed.

    Args:
        folder: The folder of a finished run or comparison.

    Returns:
        What the folder's `results.json` then holds, in the form that `train` and `compare` return.
    """
    opened = open_folder(folder)
    with opened.lock():
        setup = opened.read_setup()
        has_suites = any(model.suite_key for model in setup.compared_models.values())
        if setup.traits is None and not has_suites:
            raise ValueError(
                f"{opened} was written by an earlier release, and lacks some of what the report is made from. Run its "
                "train or compare command again. That adds what is missing, and trains no finished run again"
            )
        if isinstance(opened, ComparisonDir):
            results = summarise(opened, setup, read_scored_runs(opened, setup))
            opened.write_results(results)
        else:
            results = opened.read_results()
        write_report(opened, results)
    return ResultsDict.of(results)
