"""Put a model folder into MLflow's registry."""

from importlib.metadata import requires
from pathlib import Path

from mmtlab.tracking.store import Store
from mmtlab.version import __version__


def register(folder: Path, name: str, store: Store, trust_code: bool) -> str:
    """Returns the URI to give to `mlflow models serve`."""
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    experiment = store.experiment(store.client(), "models")
    mlflow.set_tracking_uri(store.uri)
    mlflow.set_registry_uri(store.uri)
    inputs = Schema([ColSpec("string", "sentence"), ColSpec("string", "image", required=False)])
    # mmtlab itself travels with the model: a requirement by name could fetch someone else's package.
    with mlflow.start_run(experiment_id=experiment, run_name=name, tags={"mmtlab": __version__}):
        logged = mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(__file__).with_name("served.py")),
            code_paths=[str(Path(__file__).parents[1])],
            artifacts={"model": str(folder)},
            model_config={"trust_code": trust_code},
            signature=ModelSignature(inputs, Schema([ColSpec("string")])),
            pip_requirements=[line for line in requires("mmtlab") or [] if "extra ==" not in line],
            registered_model_name=name,
        )
    return f"models:/{name}/{logged.registered_model_version}"
