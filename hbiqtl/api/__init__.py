"""Each command as a function, made from its settings class."""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Union

from hbiqtl.errors import InputError, as_input_errors, suggestion
from hbiqtl.result import Result
from hbiqtl.settings.base import Spec
from hbiqtl.settings.values import is_frame, typed_value
from hbiqtl.stages import COMMANDS, STAGES

if TYPE_CHECKING:
    from hbiqtl.api.results import ResultFolder


def open_run(path: str | Path) -> "ResultFolder":
    """Open a folder that `fit` or `select-models` wrote, to read its tables."""
    from hbiqtl.api.results import ResultFolder

    with as_input_errors():
        return ResultFolder(Path(path).expanduser())


def function_of(command: str) -> Callable[..., Result]:
    settings, name = COMMANDS[command], command.replace("-", "_")
    specs = {spec.name: spec for spec in settings.shown_specs()}
    signature = inspect.Signature(list(map(_parameter, specs.values())), return_annotation=Result)

    def function(*arguments: Any, **options: Any) -> Result:
        from hbiqtl.pipeline import execute

        for key in options.keys() - specs.keys():
            raise InputError(f"{name}() has no option {key!r}.{suggestion(key, specs)}")
        try:
            given = signature.bind(*arguments, **options).arguments
        except TypeError as error:
            raise InputError(f"{name}(): {error}.") from None
        values = {
            key: typed_value(specs[key], value)
            for key, value in given.items()
            if value is not None or specs[key].required
        }
        with as_input_errors(), _saving_frames(command, specs, values) as saved:
            return execute(command, settings(**saved))

    described = [f"{spec.name}\n{_indented(spec.details.help)}" for spec in specs.values()]
    description = settings.help()[0].replace("\b\n", "")
    function.__doc__ = "\n".join([description, "Parameters", "----------", *described])
    function.__module__, function.__name__, function.__qualname__ = "hbiqtl", name, name
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


@contextmanager
def _saving_frames(
    command: str, specs: dict[str, Spec], values: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """The values, with a file for each data frame."""
    if not any(is_frame(item) for key, value in values.items() for item in specs[key].items(value)):
        yield values
        return
    from hbiqtl.api import frames

    target = values.get("out") or values.get("run")
    # No later command goes back to the inputs of `check`, or of a single file.
    target = None if STAGES[command].makes == "file" else target
    with frames.kept_beside(target) if target else frames.for_one_call() as store:

        def saved(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: saved(name, item) for key, item in value.items()}
            if isinstance(value, tuple):
                return tuple(saved(name, item) for item in value)
            return store.save(name, value) if is_frame(value) else value

        yield {name: saved(name, value) for name, value in values.items()}


def _parameter(spec: Spec) -> inspect.Parameter:
    item: Any = Literal[spec.choices] if spec.choices else spec.item_type
    item = str | Path if item is Path else item
    item = Union[item, "pandas.DataFrame"] if spec.takes_frames else item  # noqa: F821
    forms = {"one": item, "many": item | Sequence[item], "named": Mapping[str, item]}
    kinds = inspect.Parameter
    return inspect.Parameter(
        spec.name,
        kinds.POSITIONAL_OR_KEYWORD if spec.details.positional else kinds.KEYWORD_ONLY,
        default=kinds.empty if spec.required else spec.default,
        annotation=forms[spec.form] | None if spec.default is None else forms[spec.form],
    )


def _indented(text: str) -> str:
    return textwrap.indent(text.replace(" Repeats.", " Takes several."), "    ")
