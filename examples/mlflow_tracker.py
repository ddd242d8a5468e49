"""Send each run's settings and metrics to MLflow, which keeps them in a local file.

pip install mlflow
cd examples
export MLFLOW_DISABLE_TELEMETRY=true  # or MLflow reports its own use to its makers
python -m agent train -m env=CartPole-v1 seed=1,2 callbacks=[mlflow_tracker:Tracker]
mlflow ui --backend-store-uri sqlite:///mlflow.db
"""

from pathlib import Path
from typing import Any

import mlflow


class Tracker:
    def __init__(
        self, folder: Path, config: dict[str, Any], uri: str = "sqlite:///mlflow.db"
    ) -> None:
        mlflow.set_tracking_uri(uri)
        mlflow.start_run(run_name=folder.name)
        mlflow.log_params(config)

    def __call__(self, record: dict[str, Any]) -> None:
        if record["kind"] == "end":
            mlflow.end_run("FINISHED" if record["finished"] else "KILLED")
        elif record["kind"] != "episode":  # there can be thousands of those
            numbers = {
                name: value for name, value in record.items() if isinstance(value, int | float)
            }
            metrics = {f"{record['kind']}/{name}": value for name, value in numbers.items()}
            mlflow.log_metrics(metrics, step=record["step"])
