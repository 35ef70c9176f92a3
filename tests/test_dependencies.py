"""pyproject.toml declares what the source imports, and nothing else."""

import ast
import re
import sys
import tomllib

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mixwell.data.formats import HEIC_ADVICE

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
SOURCE = ROOT / "src/mixwell"
DISTRIBUTIONS = {"PIL": "pillow", "mlflow": "mlflow-skinny", "sklearn": "scikit-learn"}
FEATURE_EXTRAS = ("export", "heic", "mlflow", "pandas", "tensorboard", "transformers", "wandb")


def requirements(lines):
    return {canonicalize_name(Requirement(line).name): Requirement(line).specifier for line in lines}


REQUIRED = requirements(PROJECT["dependencies"])
OPTIONAL = requirements(line for extra in FEATURE_EXTRAS for line in PROJECT["optional-dependencies"][extra])


def imported(nodes):
    """Return the third-party distributions that these nodes import, by a statement or by `import_module`."""
    modules = []
    for node in nodes:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            modules += [argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant)]
    packages = {module.partition(".")[0] for module in modules} - {"mixwell", *sys.stdlib_module_names}
    return {canonicalize_name(DISTRIBUTIONS.get(package, package)) for package in packages}


def test_imports_and_dependencies_agree():
    anywhere, at_the_top = set(), set()
    for file in SOURCE.rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        anywhere |= imported(ast.walk(tree))
        at_the_top |= imported(tree.body)
    with_torch = {"triton"}  # torch's CUDA builds pin their own, and the kernels look for it before they use it.
    with_notebooks = {"ipython"}  # It is imported only inside its own kernel.
    assert anywhere - with_torch - with_notebooks <= REQUIRED.keys() | OPTIONAL.keys()
    assert at_the_top - with_torch <= REQUIRED.keys()
    assert REQUIRED.keys() <= anywhere


def test_floors():
    assert "0.33.5" not in REQUIRED["huggingface-hub"]  # The last release without the `hf` command.
    assert "1.6.1" in REQUIRED["scikit-learn"]  # Colab's.
    advised = re.search(r"pillow-heif (\S+)", HEIC_ADVICE)[1]
    assert str(OPTIONAL["pillow-heif"]) == f">={advised}"
