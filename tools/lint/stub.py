"""Compares a stub with a nanobind module. mypy's stubtest cannot see the latter's signatures."""

import ast
import re
from collections.abc import Iterator
from typing import Any

# The stub may be more exact than the module's `object`, so only these types are compared.
_PLAIN_TYPES = {"None", "bool", "bytes", "float", "int", "str"}


def _declared(body: list[ast.stmt]) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in body:
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id=name)])
            ):
                found[name] = node
    return found


def _types_agree(first: ast.expr | None, second: ast.expr | None) -> bool:
    names = {ast.unparse(each) if each else "" for each in (first, second)}
    return len(names) == 1 or not names <= _PLAIN_TYPES


def _signatures_agree(stub: ast.FunctionDef, signature: str) -> bool:
    # nanobind writes a default as \0, and an array's type as ndarray[writable=False].
    source = re.sub(r"\\=?\d+|ndarray\[.*?\]", "...", signature)
    real: Any = ast.parse(f"{source}: ...").body[0]
    said, taken = (
        [*each.args.posonlyargs, *each.args.args, *each.args.kwonlyargs] for each in (stub, real)
    )
    if len(said) != len(taken) or len(stub.args.defaults) != len(real.args.defaults):
        return False
    for ours, theirs in zip(said, taken, strict=True):
        has_keyword = ours not in stub.args.posonlyargs and ours.arg != "self"
        if has_keyword and (theirs in real.args.posonlyargs or theirs.arg != ours.arg):
            return False
        if not _types_agree(ours.annotation, theirs.annotation):
            return False
    return _types_agree(stub.returns, real.returns)


def _compare(body: list[ast.stmt], owner: Any) -> Iterator[str]:
    declared, present = _declared(body), vars(owner)
    for name, value in present.items():
        is_public = not name.startswith("_") or hasattr(value, "__nb_signature__")
        if is_public and name not in declared:
            yield f"the stub lacks {owner.__name__}.{name}"
    for name, node in declared.items():
        signatures = [each[0] for each in getattr(present.get(name), "__nb_signature__", [])]
        is_function = isinstance(node, ast.FunctionDef) and not any(
            re.search(r"property|\.setter", ast.unparse(each)) for each in node.decorator_list
        )
        if name not in present:
            if is_function or not name.startswith("_"):  # the others are the stub's own aliases
                yield f"only the stub has {owner.__name__}.{name}"
        elif isinstance(node, ast.ClassDef):
            yield from _compare(node.body, present[name])
        elif is_function != callable(present[name]):
            yield f"{owner.__name__}.{name} is a function in only one of the stub and the module"
        elif signatures and not any(_signatures_agree(node, each) for each in signatures):
            yield f"the stub of {owner.__name__}.{name} differs from {' or '.join(signatures)}"


def stub_faults(stub: str, module: Any) -> Iterator[str]:
    return _compare(ast.parse(stub).body, module)
