"""The docs' examples run, every public name is documented, and imports run one way."""

import ast
import doctest
import importlib
import inspect
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import lmdpjax as lm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "lmdpjax").rglob("*.py"))
PACKAGES = [lm, lm.identify, lm.learners, lm.liouville, lm.mdp, lm.plot, lm.worlds]
# A package may import only from the rows above its own.
LAYERS = [
    {"arrays", "checks", "files"},
    {"kernels"},
    {"linear", "maps"},
    {"model"},
    {"solvers"},
    {"paths", "worlds"},
    {"inverse", "identify"},
    {"mdp", "liouville"},
    {"training"},
    {"learners"},
    {"sweeps"},
    {"plot"},
    {"cli"},
    {"__init__", "__main__"},
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def modules_with_examples():
    paths = [path for path in SOURCES if ">>> " in path.read_text(encoding="utf-8")]
    return [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]


def public(package):
    members = {name: getattr(package, name) for name in package.__all__}
    return {name: member for name, member in members.items() if not inspect.ismodule(member)}


@pytest.fixture
def as_a_user(tmp_path, monkeypatch):
    """An empty folder, and JAX's default promotion rules."""
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, as_a_user):
    namespace = {}
    for example in examples(page):
        # The tutorial's ablation would compile each of four learners for two row widths.
        quick = example.replace("maze=range(20)", "maze=range(1)")
        quick = quick.replace('"passive-z", "greedy-z", "q-learning", "est', '"greedy-z", "est')
        exec(compile(quick, page.name, "exec"), namespace)


@pytest.mark.parametrize("module", modules_with_examples())
def test_docstring_examples_run(module, as_a_user):
    scope = {"lm": lm, "np": np, "jax": jax, "jnp": jnp}
    result = doctest.testmod(importlib.import_module(module), globs=scope, verbose=False)
    assert result.attempted > 0 and result.failed == 0


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_the_changelog_opens_with_this_version():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"^## (.*)", changelog, re.M)[1] == lm.__version__


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_every_public_name_has_a_row_in_its_section_of_the_api_page(package):
    sections = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").split("\n## ")
    heading = f"`{package.__name__.replace('lmdpjax', 'lm')}`"
    section = next(section for section in sections if section.startswith(heading))
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(public(package))


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_every_public_name_has_a_docstring(package):
    lacking = []
    for name, member in public(package).items():
        text = member.__doc__ or ""
        if not text or text.startswith(f"{name}("):  # which a dataclass writes for itself
            lacking.append(name)
        elif not inspect.isclass(member):
            parts = ["Args:", "Returns:"] if inspect.signature(member).parameters else ["Returns:"]
            lacking += [f"{name}: {part}" for part in parts if part not in text]
    assert lacking == []


def test_imports_run_one_way():
    row = {name: number for number, names in enumerate(LAYERS) for name in names}
    wrong = []
    for path in SOURCES:
        package = path.relative_to(ROOT / "lmdpjax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lmdpjax"):
                for alias in node.names:
                    imported = f"{node.module}.{alias.name}".split(".")[1]
                    if imported != package and row[imported] >= row[package]:
                        wrong.append(f"{path.name} imports {imported}")
    assert wrong == []
