"""Test that the package runs when installed outside its checkout, and that its imports follow `LAYERS`."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "skstructzero"

# Each subpackage may import only from the layers listed below its own.
LAYERS = [
    ["__init__"],
    ["plots", "datasets"],
    ["_model_selection"],
    ["_meta"],
    ["_models"],
    ["_pooling", "_mcmc"],
    ["_encoding"],
    ["_constraints"],
    ["_data", "_jit"],
    ["_serialization"],
    ["_callbacks", "_limits", "_progress", "exceptions"],
]
LAYER_INDEX = {subpackage: layer_index for layer_index, layer in enumerate(LAYERS) for subpackage in layer}


def find_imported_subpackages(path):
    """Return the subpackages that the module at `path` imports, including in nested scopes."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    subpackages = (f"{name}.".split(".")[1] for name in names if name.partition(".")[0] == PACKAGE.name)
    return {subpackage if subpackage in LAYER_INDEX else "__init__" for subpackage in subpackages}


def test_imports_follow_the_layer_order():
    violations = []
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        assert importer in LAYER_INDEX, f"Add {importer} to LAYERS."
        imported = find_imported_subpackages(path) - {importer}
        violations += [
            f"{path.relative_to(ROOT)} imports {subpackage}"
            for subpackage in imported
            if LAYER_INDEX[subpackage] <= LAYER_INDEX[importer]
        ]
    assert violations == []


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_wheel(output_directory):
    run_command(sys.executable, "-m", "build", "--outdir", output_directory, ROOT)  # Builds the wheel from the sdist.
    [wheel] = output_directory.glob("*.whl")
    return wheel


def get_git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_an_installed_copy_runs_the_quickstart(source, tmp_path):
    target = tmp_path / "installed"
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source(tmp_path))
    assert (target / "skstructzero/py.typed").exists()
    assert not list(target.rglob("*.nb[ic]")), "Compiled kernels are machine-specific and must not be packaged."

    run_options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    assert run_command(
        sys.executable, "-c", "import skstructzero; print(skstructzero.__file__)", **run_options
    ).startswith(str(target))
    stdout = run_command(sys.executable, shutil.copy(ROOT / "examples/quickstart.py", tmp_path), **run_options)
    assert "pooled slope" in stdout
    assert "95% interval" in stdout
