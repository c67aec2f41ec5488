"""Every public name has a docstring and a place in the reference."""

import importlib

import pytest

pytest.importorskip("mkdocstrings")

from docs.tooling import reference

MODULES = [module for modules in reference.PAGES.values() for module in modules]


@pytest.fixture(scope="module")
def public():
    """The definition of every exported name, by the path that defines it."""
    found = [each for module in MODULES for each in reference.exported(module).values()]
    return {each.path: each for each in found if not each.is_module}


def test_every_exported_name_has_a_place(public):
    lines = "\n".join(reference.pages().values()).splitlines()
    placed = [reference.sources()[line[4:]] for line in lines if line.startswith("::: ")]
    targets = [each.final_target.path if each.is_alias else each.path for each in placed]
    assert sorted(targets) == sorted(public)


def test_no_module_exports_a_name_that_the_reference_lacks():
    def exports(module):
        imported = importlib.import_module(module)
        return {(name, id(getattr(imported, name))) for name in imported.__all__}

    listed = set().union(*map(exports, MODULES))
    for path in reference.ROOT.glob("cubepy*/**/*.py"):
        if "\n__all__" in path.read_text():
            parts = path.relative_to(reference.ROOT).with_suffix("").parts
            module = ".".join(parts).removesuffix(".__init__")
            assert not exports(module) - listed, module


def test_every_exported_name_has_a_docstring(public):
    assert [path for path, found in public.items() if not found.docstring] == []


def test_every_method_has_a_docstring_or_implements_a_protocol(public):
    classes = [found for found in public.values() if found.is_class]
    promised = {
        name
        for found in classes
        if any("Protocol" in str(base) for base in found.bases)
        for name, member in found.members.items()
        if member.docstring
    }
    bare = [
        f"{found.path}.{name}"
        for found in classes
        for name, member in found.all_members.items()
        if member.is_function or "property" in member.labels
        if not (name.startswith("_") or member.docstring or name in promised)
    ]
    assert bare == []
