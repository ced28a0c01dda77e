"""A Kopf webhook that writes the same annotations. It is handed them ready-made, which can only flatter it."""

import json
import os
from typing import Any

import kopf

ANNOTATIONS = json.loads(os.environ["ANNOTATIONS"])


@kopf.on.startup()
def listen(settings: kopf.OperatorSettings, **_: Any) -> None:
    folder = os.environ["CERT_DIR"]
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1", port=int(os.environ["PORT"]), certfile=f"{folder}/tls.crt", pkeyfile=f"{folder}/tls.key"
    )


@kopf.on.mutate("pods")
async def mutate(patch: kopf.Patch, **_: Any) -> None:
    patch.metadata.annotations.update(ANNOTATIONS)
