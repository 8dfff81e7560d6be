"""PyYAML's safe loader, made strict and bounded."""

import re
from pathlib import Path
from typing import Any

import yaml

from gpulog.text import as_text

MOST_BYTES, MOST_VALUES, MOST_DEPTH = 16 << 20, 5_000_000, 32
_TAG = "tag:yaml.org,2002:"
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):
    """YAML 1.2's scalars: 1e-4 is a number, while no, 010, 1:30 and 2024-01-01 stay text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be text", key.start_mark)
            if key.value in seen:
                problem = f"the key {key.value!r} is repeated"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen.add(key.value)
            if key.tag != f"{_TAG}merge":
                key.tag = f"{_TAG}str"
            if value.value == "":  # so that it differs from a null that was meant
                value.tag = f"{_TAG}str"
        return dict(super().construct_mapping(node, deep))


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+"
    r"|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), None)


def _check_size(text: str) -> None:
    """Counts what the aliases would expand to, without expanding them."""
    total = 0
    sizes: dict[str | None, int] = {}
    started: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = started.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.CollectionStartEvent):
            started.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
            if any(event.anchor == anchor for anchor, _ in started):
                problem = f"the alias *{event.anchor} refers to itself"
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if len(started) > MOST_DEPTH:
            problem = f"it is nested more than {MOST_DEPTH} deep"
        if total > MOST_VALUES:
            problem = f"with its aliases expanded it has more than {MOST_VALUES} values"
        if problem:
            raise yaml.MarkedYAMLError(None, None, problem, event.start_mark)  # type: ignore[arg-type]


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over the {MOST_BYTES >> 20} MiB that an experiment may have")
    try:
        text = str(as_text(path.read_bytes())).replace("\N{NO-BREAK SPACE}", " ")
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (indent with spaces, not tabs)" if re.search(r"^ *\t", text, re.MULTILINE) else ""
        problem = " ".join(filter(None, (error.context, error.problem)))
        raise ValueError(f"{path}{line}: {problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"{path} is not YAML text: {error}") from None
