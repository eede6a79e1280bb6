"""Fails if the modules under any of the given source directories import each other in a circle.

Each file is a module. A file depends on every file that one of its paths leads into, a parent
included. Tests are left out, and so is generated code: the CRI schema's messages, requests and
service traits refer to each other.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]


def paths(code: str) -> Iterator[Module]:
    """Every path in the code, with the braces of `use` trees multiplied out."""
    stack: list[Module] = [()]
    path: Module = ()
    for tree in re.findall(r"(?m)(?:^ *|pub |\) )use [^;]+;|\b\w+(?:::\w+)+", code):
        for token in re.findall(r"\w+|[{},;]", tree.split("use ", 1)[-1] + ";"):
            if token == "{":
                stack.append(path)
            elif token in ",};":
                if path != stack[-1]:
                    yield path
                if token == "}":
                    stack.pop()
                path = stack[-1]
            else:
                path += (token,)


def imports(source: Path) -> dict[Module, set[Module]]:
    files = {
        tuple(part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")): file
        for file in source.rglob("*.rs")
        if file.stem not in ("tests", "main")
    }
    graph: dict[Module, set[Module]] = {module: set() for module in files}
    for module, file in files.items():
        code = re.split(r"#\[cfg\(test\)\]\s+mod tests \{", file.read_text())[0]
        for path in paths(re.sub(r"//.*|pub\(in [\w:]+\)", "", code)):
            if path[0] == "crate":
                target = path[1:]
            elif path[0] == "super":
                ups = path.count("super")
                target = module[:-ups] + path[ups:]
            else:
                target = module + path[path[0] == "self" :]
            while target not in files:
                target = target[:-1]
            if "generated" not in target:
                graph[module] |= {target} - {module}
    return graph


for directory in sys.argv[1:]:
    try:
        graphlib.TopologicalSorter(imports(Path(directory))).prepare()
    except graphlib.CycleError as error:
        circle = " <- ".join("::".join(module) or "crate" for module in error.args[1])
        sys.exit(f"{directory} has an import circle: {circle}")
