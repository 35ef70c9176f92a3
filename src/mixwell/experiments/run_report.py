"""Write the report of a single run, with what it needs of the data and the model."""

import torch

from mixwell.experiments.gallery import make_gallery, with_heat_maps
from mixwell.models.latency import measure_network
from mixwell.report.write import write_report
from mixwell.runs import RunDir
from mixwell.runs.records import ModelFile, Results
from mixwell.training.spec import RunSpec


def write_run_report(run: RunSpec, run_dir: RunDir, results: Results) -> None:
    """Collect the report's images, time the model, and write the page, unless the folder has all that."""
    stored = run_dir.read_gallery()
    if stored is not None and stored.heat_maps is not None and run_dir.report_path.exists():
        return
    model = run.model
    gallery = make_gallery({run_dir: model}, {run_dir: run})
    run_dir.write_gallery(with_heat_maps(gallery, model, run_dir, results.runs[0].key))
    seconds = measure_network(model.restore_network(run_dir), torch.zeros(1, *model.network_config.input_shape))
    weights = run_dir.weights_path
    run_dir.record_model_file(
        ModelFile(
            name=weights.name,
            runtime="PyTorch",
            precision="float32",
            size_bytes=weights.stat().st_size,
            seconds_per_image=seconds,
        )
    )
    write_report(run_dir, results)
