"""The code that `mlflow models serve` runs. An image arrives as base64; a request can never name a file."""

import base64
import io
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

import mmtlab


class Served(PythonModel):
    def load_context(self, context: Any) -> None:
        self.translator = mmtlab.load(context.artifacts["model"], trust_code=context.model_config["trust_code"])

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow would read hints as a schema
        try:
            encoded = model_input.get("image", [])
            images = [io.BytesIO(base64.b64decode(image)) if isinstance(image, str) else None for image in encoded]
            return self.translator.translate(list(model_input["sentence"]), images if any(images) else None)
        except (mmtlab.InputError, ValueError) as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(Served())
