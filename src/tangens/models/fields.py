"""Declaring a class's attributes, and writing its `__init__` from them."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING
from functools import reduce
from inspect import Parameter
from typing import Any, Literal, NamedTuple, TypeVar, dataclass_transform

from tangens.core.errors import explain, name_of
from tangens.core.interpreter import is_tracing
from tangens.models.parts import copied
from tangens.recording.hooks import run

Class = TypeVar("Class", bound=type)
Converter = Callable[[Any], Any]
Kind = Literal["POS_ONLY", "POS_OR_KW", "VAR_POS", "KW_ONLY", "VAR_KW"]
_KINDS = {
    "POS_ONLY": Parameter.POSITIONAL_ONLY,
    "POS_OR_KW": Parameter.POSITIONAL_OR_KEYWORD,
    "VAR_POS": Parameter.VAR_POSITIONAL,
    "KW_ONLY": Parameter.KEYWORD_ONLY,
    "VAR_KW": Parameter.VAR_KEYWORD,
}
_DECLARED = "__tangens_fields__"


class Field(NamedTuple):
    """What `field` declared. It is also the descriptor that runs the converters."""

    name: str = ""
    type: Any = None
    default: Any = MISSING
    default_factory: Callable[[], Any] | None = None
    init: bool = True
    repr: bool = True
    kind: Kind = "POS_OR_KW"
    on_setattr: tuple[Converter, ...] = ()
    on_getattr: tuple[Converter, ...] = ()
    alias: str | None = None
    metadata: Mapping[str, Any] | None = None

    def __set_name__(self, owner: Any, name: str) -> None:
        setattr(owner, name, self._replace(name=name))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if self.name not in vars(instance):
            raise AttributeError(f"{owner.__name__}.{self.name} has not been set")
        return self._converted(vars(instance)[self.name], self.on_getattr)

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = self._converted(value, self.on_setattr)

    def __delete__(self, instance: Any) -> None:
        del vars(instance)[self.name]

    def _converted(self, value: Any, converters: Sequence[Converter]) -> Any:
        try:
            return reduce(lambda x, convert: convert(x), converters, value)
        except Exception as error:
            error.add_note(f"It was raised by a converter of the field {self.name!r}.")
            raise

    @property
    def has_default(self) -> bool:
        return self.default is not MISSING or self.default_factory is not None

    def initial(self) -> Any:
        """The default for a new instance, with copies of its containers and arrays."""
        return self.default_factory() if self.default_factory else copied(self.default)


def field(
    *,
    default: Any = MISSING,
    default_factory: Callable[[], Any] | None = None,
    factory: Callable[[], Any] | None = None,
    init: bool = True,
    repr: bool = True,
    kw_only: bool = False,
    kind: Kind = "POS_OR_KW",
    on_setattr: Converter | Sequence[Converter] = (),
    on_getattr: Converter | Sequence[Converter] = (),
    alias: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Any:
    """Declare an attribute of an `autoinit` class.

    `factory` is short for `default_factory`, and `kw_only` for `kind="KW_ONLY"`. `alias` names the
    parameter of `__init__`. The converters `on_setattr` run in turn on what is assigned, and
    `on_getattr` on what is read; tree functions see the stored value and run neither.

    >>> import tangens as tg
    >>> @autoinit
    ... class Layer(tg.TreeClass):
    ...     size: int = field(on_setattr=[int, tg.freeze], on_getattr=tg.unfreeze)
    >>> layer = Layer("3")
    >>> layer, layer.size
    (Layer(size=#3), 3)
    """
    if (default is not MISSING) + (default_factory is not None) + (factory is not None) > 1:
        raise ValueError(explain("a field has two defaults", "Give a default or one factory."))
    if kind not in _KINDS:
        raise ValueError(explain(f"a field has no kind {kind!r}", f"Use {', '.join(_KINDS)}."))
    return Field(
        default=default,
        default_factory=default_factory or factory,
        init=init,
        repr=repr,
        kind="KW_ONLY" if kw_only else kind,
        on_setattr=_converters(on_setattr),
        on_getattr=_converters(on_getattr),
        alias=alias,
        metadata=metadata,
    )


def _converters(given: Any) -> tuple[Converter, ...]:
    converters = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(callable, converters)):
        cure = "Pass a function of the value, or a list of them."
        raise TypeError(explain(f"{given!r} cannot convert a field", cure))
    return converters


def fields(class_or_instance: Any) -> tuple[Field, ...]:
    """The fields of a class, those that it inherits first."""
    cls = class_or_instance if isinstance(class_or_instance, type) else type(class_or_instance)
    found: dict[str, Field] = {}
    for own in map(vars, reversed(cls.__mro__)):
        declared = own.get(_DECLARED) or [x for x in own.values() if isinstance(x, Field)]
        found |= {x.name: x for x in declared}
    return tuple(found.values())


def _declared_in(cls: type) -> tuple[Field, ...]:
    own, declared, is_keyword_only = vars(cls), [], False
    unannotated = {name: None for name, x in own.items() if isinstance(x, Field)}
    annotations = inspect.get_annotations(cls)
    for name, annotation in (annotations | unannotated | annotations).items():
        if annotation is dataclasses.KW_ONLY or _is_annotated_as("KW_ONLY", annotation):
            is_keyword_only = True
        elif not _is_annotated_as("ClassVar", annotation):
            value = own.get(name, MISSING)
            found = value if isinstance(value, Field) else Field(name, default=value)
            kind = "KW_ONLY" if is_keyword_only and found.kind == "POS_OR_KW" else found.kind
            declared.append(found._replace(type=annotation, kind=kind))
    return tuple(declared)


def _is_annotated_as(name: str, annotation: Any) -> bool:
    return bool(re.match(rf"(\w+\.)*{name}\b", str(annotation)))


def _signature(cls: type, declared: Sequence[Field]) -> inspect.Signature:
    parameters = [
        Parameter(
            x.alias or x.name,
            _KINDS[x.kind],
            default=(x.default_factory or x.default) if x.has_default else Parameter.empty,
            annotation=Parameter.empty if x.type is None else x.type,
        )
        for x in declared
        if x.init
    ]
    try:
        return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))
    except ValueError as error:
        cure = f"Its fields are {', '.join(x.name for x in declared)}. Give defaults, or kw_only."
        raise TypeError(explain(f"{cls.__name__} can have no __init__: {error}", cure)) from None


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def autoinit(cls: Class) -> Class:
    """Give a class an `__init__` that sets its fields, then calls any `__post_init__`.

    The fields are its annotated attributes, after those of its `autoinit` bases. Each instance
    gets its own copy of a default's arrays and containers.

    >>> import tangens as tg
    >>> @autoinit
    ... class Line(tg.TreeClass):
    ...     slope: float
    ...     offset: float = 0.0
    >>> Line(2.0)
    Line(slope=2.0, offset=0.0)
    """
    if "__init__" in vars(cls):
        cure = "Remove @autoinit, or move that code to __post_init__."
        raise TypeError(explain(f"{name_of(cls)} has an __init__ of its own", cure))
    setattr(cls, _DECLARED, _declared_in(cls))
    declared = fields(cls)
    signature = _signature(cls, declared)

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            takes = f"It takes {', '.join(signature.parameters) or 'no arguments'}."
            raise TypeError(explain(f"{cls.__name__}(): {error}", takes)) from None
        for x in declared:
            if x.init and (x.alias or x.name) in given:
                setattr(self, x.name, given[x.alias or x.name])
            elif x.has_default:
                setattr(self, x.name, x.initial())
            elif x.kind in ("VAR_POS", "VAR_KW"):
                setattr(self, x.name, () if x.kind == "VAR_POS" else {})
        if hasattr(self, "__post_init__"):
            run(self.__post_init__) if is_tracing() else self.__post_init__()

    receiver = Parameter("_self", Parameter.POSITIONAL_ONLY)
    vars(__init__)["__signature__"] = inspect.Signature([receiver, *signature.parameters.values()])
    __init__.__qualname__ = f"{cls.__qualname__}.__init__"
    cls.__init__ = __init__  # type: ignore[misc]
    return cls
