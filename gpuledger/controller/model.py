"""What the parts of a GPUUsage have in common. Pure."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel


def _seconds(value: object) -> object:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(int(moment), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


# Unix time here, and a Kubernetes timestamp when stored. That keeps whole seconds.
Moment = Annotated[
    float,
    BeforeValidator(_seconds),
    PlainSerializer(rfc3339),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]

_NO_FIELDS: set[str] = set()


class Model(BaseModel):
    """A field's docstring is its description in the CRD. Threads share these, so they never change."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
    )

    def model_post_init(self, context: Any, /) -> None:
        # Pydantic's record of the fields that were given is larger than a GPUUsage's values, and nothing reads it.
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)

    def but(self, **changes: Any) -> Self:
        changed = self.model_copy(update=changes)
        changed.model_post_init(None)
        return changed
