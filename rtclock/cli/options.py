"""Makes a command's options from the settings that they set."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, get_args, get_origin

import typer

from rtclock.cli.ros_options import RosOption
from rtclock.settings import Setting, settings_of

Given = dict[str, dict[str, Any]]  # The options that were given, by table and name.


def _annotation(setting: Setting) -> Any:
    kind = next(iter(get_args(setting.kind)), setting.kind)
    shown = type(setting.default) in (int, float, str) or setting.default is True
    text = f"{setting.meaning} Default: {setting.default}." if shown else setting.meaning
    option = typer.Option(setting.option, help=text, metavar=setting.metavar, show_default=False)
    return Annotated[(kind if kind in (bool, int, float) else str) | None, option]


def with_options(
    command: Callable[..., None],
    holder: str,
    tables: Mapping[str, Any],
    gather: Callable[[Given], Any] = lambda given: given,
    only: Collection[str] | None = None,
) -> Callable[..., None]:
    """Turn the parameter `holder` into an option for each setting that has one, and ROS's.

    A parameter of the command's own with a setting's name, such as `seed`, sets that too.
    """
    own = dict(inspect.signature(command, eval_str=True).parameters)
    del own[holder]
    options = [(table, each) for table, kind in tables.items() for each in settings_of(kind)]
    options = [(table, each) for table, each in options if each.option]
    added = [(s.name, (_annotation(s), None)) for _, s in options if not only or s.name in only]
    parameters = dict(own)
    for name, (annotation, default) in (*added, ("ros_args", (RosOption, None))):
        parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        parameters.setdefault(name, parameter.replace(default=default, annotation=annotation))

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        given: Given = {table: {} for table in tables}
        for table, setting in options:
            if (value := values.get(setting.name)) is not None:
                is_list = get_origin(setting.kind) is tuple
                given[table][setting.name] = value.replace(",", " ").split() if is_list else value
        if values["ros_args"]:
            given["sensor"]["ros_args"] = tuple(values["ros_args"])
        command(**{name: values[name] for name in own}, **{holder: gather(given)})

    flattened.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    flattened.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return flattened
