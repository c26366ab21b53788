"""A program written against a release keeps working: its names, parameters and members remain.

To record a release, run this file with that release first on PYTHONPATH, and save what it prints
as tests/saved/interface_<version>.json. A recorded file is never edited.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest

import pmdepth as pmd

RELEASED = [
    pytest.param(name, entry, id=f"{path.stem}-{name}")
    for path in sorted((Path(__file__).parent / "saved").glob("interface_*.json"))
    for name, entry in json.loads(path.read_text(encoding="utf-8")).items()
]


def parameters(function):
    """Return "KIND name" or "KIND name=default" for each parameter, in order."""
    return [
        f"{x.kind.name} {x.name}" + ("" if x.default is x.empty else f"={x.default!r}")
        for x in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """Return each public method's parameters, and None for each attribute or property."""
    names = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    found = {name: getattr(cls, name, None) for name in sorted(names.union(dir(cls)))}
    return {
        name: parameters(member) if inspect.isroutine(member) else None
        for name, member in found.items()
        if not name.startswith("_")
    }


def interface():
    """Return the parameters of functions, and of members under the name "Class.member"."""
    found = {}
    for name in pmd.__all__:
        public = getattr(pmd, name)
        if not inspect.isclass(public):
            found[name] = parameters(public)
            continue
        # A result that holds private state is made by the package alone. Users can make the others.
        fields = dataclasses.fields(public) if dataclasses.is_dataclass(public) else ()
        plain = fields and not any(field.name.startswith("_") for field in fields)
        found[name] = parameters(public) if plain else None
        found |= {f"{name}.{member}": entry for member, entry in members(public).items()}
    return found


def accepts_every_call(released, current):
    """Tell whether the only changes are new optional parameters that displace no old one."""
    added = [x for x in current if x not in released]
    before, after = (
        [x for x in each if x.startswith("POSITIONAL")] for each in (released, current)
    )
    return (
        [x for x in current if x in released] == released
        and after[: len(before)] == before
        and all("=" in x or x.startswith("VAR_") for x in added)
    )


@pytest.mark.parametrize(("name", "released"), RELEASED)
def test_a_released_name_is_used_as_before(name, released):
    current = interface()[name]
    if released is not None:
        assert current is not None
        assert accepts_every_call(released, current), f"{released} became {current}"
    elif "." in name:
        assert current is None, "An attribute became a method."


def test_the_record_is_found():
    assert "median" in [case.values[0] for case in RELEASED]


@pytest.mark.parametrize(
    ("changed", "allowed"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, new=0, c=2: 0, True),
        (lambda a, b=1, new=0, *, c=2: 0, True),
        (lambda a, new=0, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, new: 0, False),
        (lambda a, b=5, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda renamed, b=1, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_only_a_new_optional_parameter_is_allowed(changed, allowed):
    released = parameters(lambda a, b=1, *, c=2: 0)
    assert accepts_every_call(released, parameters(changed)) == allowed


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in interface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
