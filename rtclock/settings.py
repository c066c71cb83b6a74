"""A setting is a field of a msgspec Struct. Its option and its line in the manual come from it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from rtclock.errors import InputError

Settings = TypeVar("Settings")


def about(
    meaning: str, option: str = "", metavar: str | None = None, *, in_file: str = ""
) -> msgspec.Meta:
    """For `Annotated`. A setting without an `option` is given in Python or in the settings file.

    `in_file` is what that file has in place of a setting that only Python may give.
    """
    meaning += in_file and f" Python only: a settings file has a top-level `{in_file}`."
    extra = {"option": option, "metavar": metavar, "in_file": in_file}
    return msgspec.Meta(description=meaning, extra=extra)


class Setting(NamedTuple):
    name: str
    kind: Any
    default: Any
    meaning: str
    option: str
    metavar: str | None
    in_file: str


def settings_of(struct: type[msgspec.Struct]) -> Iterator[Setting]:
    for field in msgspec.structs.fields(struct):
        if get_origin(field.type) is Annotated:
            kind, meta = get_args(field.type)
            yield Setting(field.name, kind, field.default, meta.description, **meta.extra)


def check_settings(owner: str, kind: type[Settings], given: Mapping[str, Any]) -> Settings:
    """Build a Struct from keyword arguments, naming any that it does not have."""
    known = kind.__struct_fields__  # type: ignore[attr-defined]
    if unknown := set(given) - set(known):
        raise InputError(f"{owner} has no setting {min(unknown)!r}; it has {', '.join(known)}.")
    return kind(**given)
