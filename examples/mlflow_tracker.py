"""Send each run's settings and metrics to MLflow, which keeps them in a local file.

pip install mlflow
cd examples
export MLFLOW_DISABLE_TELEMETRY=true  # or MLflow reports its own use to its makers
python -m agent train -m env=CartPole-v1 seed=1,2 callbacks=[mlflow_tracker:Tracker]
mlflow ui --backend-store-uri sqlite:///mlflow.db
"""

import weakref
from pathlib import Path
from typing import Any

import mlflow

DEFAULT_EXPERIMENT = "0"


class Tracker:
    def __init__(
        self, folder: Path, config: dict[str, Any], uri: str = "sqlite:///mlflow.db"
    ) -> None:
        self.client = mlflow.MlflowClient(uri)
        self.run_id = self.client.create_run(DEFAULT_EXPERIMENT, run_name=folder.name).info.run_id
        for name, value in config.items():
            self.client.log_param(self.run_id, name, value)
        # A run that crashes has no last record, so it has failed unless that record comes.
        self.fail = weakref.finalize(self, self.client.set_terminated, self.run_id, "FAILED")

    def __call__(self, record: dict[str, Any]) -> None:
        if record["kind"] == "end":
            self.fail.detach()
            self.client.set_terminated(self.run_id, "FINISHED" if record["finished"] else "KILLED")
        elif record["kind"] != "episode":  # there can be thousands of those
            for name, value in record.items():
                if isinstance(value, int | float):
                    key = f"{record['kind']}/{name}"
                    self.client.log_metric(self.run_id, key, value, step=record["step"])
