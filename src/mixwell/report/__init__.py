"""From a folder's results to an HTML page, charts and tables. Nothing here needs the data or a model in training."""
