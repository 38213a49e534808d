import ast
import graphlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig

from tests.helpers import ROOT, flags, losses, tiny

LAYERS = [
    ["vit.core", "vit.runtime"],
    ["vit.data"],
    ["vit.store"],
    ["vit.train"],
    ["vit.vision", "vit.text"],
    ["vit.igpt"],
    ["mae"],
    ["vitmae"],
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).replace("tools", "vitmae", 1): path
    for folder in ("vit", "mae", "tools")
    for path in (ROOT / folder).rglob("*.py")
}


def imports_of(module):
    """Every import counts, also in a function or behind TYPE_CHECKING."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            name = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            found |= {name, *(f"{name}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found & SOURCES.keys()


def layer_of(module):
    for height, packages in enumerate(LAYERS):
        for package in packages:
            if module.startswith(f"{package}."):
                return height, package
    return -1, "vit"


def test_imports_run_downwards_and_never_in_a_circle():
    graph = {module: imports_of(module) for module in SOURCES}
    graphlib.TopologicalSorter(graph).prepare()
    assert "vit.train.start" in graph["mae.task"]
    for module, imported in graph.items():
        height, package = layer_of(module)
        for other in imported:
            assert layer_of(other)[0] < height or layer_of(other)[1] == package, (module, other)


def test_a_wheel_built_from_a_git_url_pretrains_outside_the_checkout(tmp_path, photos, pretrained):
    source, site = tmp_path / "source", tmp_path / "site"
    clutter = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, ignore=clutter)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *step], check=True)
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-index"]
    url = f"git+{source.as_uri()}"
    subprocess.run(
        [*pip, "wheel", *offline, "--no-build-isolation", "-w", tmp_path, url], check=True
    )
    subprocess.run([*pip, "install", *offline, "-t", site, *tmp_path.glob("*.whl")], check=True)
    assert {p.name for p in site.iterdir() if "-info" not in p.name} == {
        "bin",
        "mae",
        "vit",
        "vitmae",
    }

    # Without site's .pth files, the editable install cannot stand in for the wheel.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    settings = flags(tiny(data=photos, out=tmp_path / "run"))
    arguments = [sys.executable, "-S", site / "bin/vitmae", "pretrain", *settings]
    subprocess.run(arguments, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert losses(tmp_path / "run") == losses(pretrained)


def test_vit_does_not_know_the_package_above_it():
    for module, path in SOURCES.items():
        if module.startswith("vit."):
            assert not re.search(r"(?<![a-z])mae\b", path.read_text()), module
