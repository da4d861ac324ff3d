"""Pydantic's common types, each as the one field of a model."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import pathlib
import re
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import BaseModel, Field, StringConstraints


class Colour(enum.Enum):
    RED = "red"
    ROSE = "rose"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, description="How many are left.")


class Dog(BaseModel, extra="forbid"):
    kind: Literal["dog"]


class Fish(BaseModel):
    kind: Literal["fish"] = "fish"
    fins: int = 2


class Bird(BaseModel):
    kind: Literal["bird"] = "bird"


class Tag(BaseModel, frozen=True, extra="forbid"):
    colour: Colour
    shown: bool


class Tree(BaseModel):
    children: "list[Tree]" = []


class Point(NamedTuple):
    x: int
    y: int = 0


TYPES = {
    "text": Annotated[str, StringConstraints(min_length=1, max_length=5, pattern=r"^\w+$")],
    "number": Annotated[float, Field(gt=0, le=1, multiple_of=0.25)],
    "optional": int | None,
    "any": Any,
    "literal": Literal["a", 1, None],
    "enum": Colour,
    "bytes": bytes,
    "decimal": decimal.Decimal,
    "money": Annotated[decimal.Decimal, Field(max_digits=5, decimal_places=2)],
    "fraction": fractions.Fraction,
    "date": datetime.date,
    "datetime": datetime.datetime,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
    "uuid": uuid.UUID,
    "uuid4": pydantic.UUID4,
    "url": pydantic.AnyUrl,
    "http url": pydantic.HttpUrl,
    "email": Annotated[str, Field(json_schema_extra={"format": "email"})],
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "ip": pydantic.IPvAnyAddress,
    "network": ipaddress.IPv4Network,
    "path": pathlib.Path,
    "pattern": re.Pattern,
    "secret": pydantic.SecretStr,
    "base64": pydantic.Base64Bytes,
    "json text": pydantic.Json[int],
    "json": pydantic.JsonValue,
    "size": pydantic.ByteSize,
    "list": Annotated[list[Cat], Field(min_length=1, max_length=3)],
    "tuple": tuple[str, int],
    "long tuple": tuple[int, ...],
    "named tuple": Point,
    "set": set[str],
    "set of numbers": Annotated[frozenset[float], Field(min_length=2)],
    "set of digits": Annotated[set[Annotated[int, Field(ge=0, le=11)]], Field(min_length=12)],
    "set of enums": set[Colour] | None,
    "set of models": Annotated[set[Tag], Field(min_length=4)],
    "sets": dict[str, set[bool]],
    "dict": dict[str, Any],
    "dict by enum": dict[Colour, int],
    "dict by literal": dict[Literal["a", "b"], int],
    "dict by integer": dict[int, str],
    "dict by uuid": dict[uuid.UUID, int],
    "dict by date": dict[datetime.date, int],
    "dict by pattern": dict[Annotated[str, Field(pattern="^[a-z]+$", max_length=3)], int],
    "dict by length": dict[Annotated[str, Field(min_length=2)], int],
    "small dict": Annotated[dict[str, int], Field(min_length=1, max_length=2)],
    "union": Cat | Dog | str,
    "tagged": Annotated[Cat | Dog, Field(discriminator="kind")],
    "tagged with defaults": Annotated[Fish | Bird, Field(discriminator="kind")],
    "tree": Tree,
}
MODELS = {name: pydantic.create_model("Answer", value=(kind, ...)) for name, kind in TYPES.items()}
