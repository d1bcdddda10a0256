"""Serves the digits model with Ray Serve, and scores a data set with Ray Data.

usage: python ray_cluster.py    (after pip install 'ray[serve,data]')

A session is pickled as a stored executable, so it is compiled once, and no node needs the file.
"""

from pathlib import Path
from typing import Any

import numpy as np
import odla
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

DIGITS = Path(__file__).parent / "digits"
Batch = dict[str, np.ndarray[Any, Any]]


class Classifier:
    def __init__(self, session: odla.InferenceSession) -> None:
        self.session = session

    def __call__(self, batch: Batch) -> Batch:
        [probabilities] = self.session.run(None, {"image": batch["image"]})
        return {**batch, "digit": probabilities.argmax(axis=1)}


class Service:
    def __init__(self, session: odla.InferenceSession) -> None:
        self.classify = Classifier(session)

    async def __call__(self, request: Request) -> JSONResponse:
        """Takes a list of images as JSON, each a list of 64 numbers."""
        try:
            return JSONResponse(self.classify({"image": await request.json()})["digit"].tolist())
        except ValueError as error:
            return JSONResponse(str(error), status_code=400)


def deploy(session: odla.InferenceSession, replicas: int = 2) -> None:
    serve.run(serve.deployment(num_replicas=replicas)(Service).bind(session))


def score(session: odla.InferenceSession, images: ray.data.Dataset) -> ray.data.Dataset:
    actors = ray.data.ActorPoolStrategy(size=2)
    return images.map_batches(Classifier, fn_constructor_args=[session], compute=actors, num_cpus=1)


if __name__ == "__main__":
    # Ray gives each replica and actor one core.
    digits = odla.InferenceSession(DIGITS / "digits.onnx", threads=1)
    rows = [{"image": image} for image in np.load(DIGITS / "digits.npy")]
    print("scored:", [row["digit"] for row in score(digits, ray.data.from_items(rows)).take_all()])
    deploy(digits)
    input("serving on http://127.0.0.1:8000; Enter ends it\n")
