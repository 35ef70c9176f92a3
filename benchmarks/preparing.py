"""Prepare data and a model as `train` does, to time its parts."""

from mixwell.config import Request
from mixwell.experiments.prepare import prepare_model, requested_provider
from mixwell.experiments.prepare_data import prepare_data


def model_spec(data, runtime, **settings):
    request = Request.parse(settings)
    provider = requested_provider(request)
    return prepare_model(prepare_data(data, request, [provider], None, runtime), request, provider, None, runtime)
