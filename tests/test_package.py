import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.helpers import ROOT, flags, losses, tiny

SHARED = {"vit.console", "vit.errors", "vit.files", "vit.lazy", "vit.lines", "vit.parallel"}
MAY_IMPORT = {
    "vit.core": set(),
    "vit.train": set(),
    "vit.text": {"vit.core", "vit.train"},
    "vit.vision": {"vit.core", "vit.train"},
    "mae": {"vit.core", "vit.train", "vit.vision"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    imported = set()
    for path in (ROOT / package.replace(".", "/")).rglob("*.py"):
        home = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                name = "." * node.level + (node.module or "")
                imported.add(importlib.util.resolve_name(name, home))
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    ours = {name for name in imported if name.split(".")[0] in ("vit", "mae", "vitmae")}
    allowed = tuple({package} | MAY_IMPORT[package] | SHARED)
    assert ours and not {name for name in ours if not name.startswith(allowed)}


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
