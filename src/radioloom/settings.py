"""The base of every package's settings."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Validated and immutable. Unknown keys, NaN and infinity are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
