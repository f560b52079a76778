"""Which folders are packages. All other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

own = find_packages(include=["fairseq_caps", "fairseq_caps.*"])
vision = ["fairseq_caps.vision", *(f"fairseq_caps.vision.{sub}" for sub in find_packages("vision"))]

setup(
    # Hydra's plugins share one namespace package, which must have no __init__.py.
    packages=[*own, *vision, "hydra_plugins"],
    package_dir={
        "fairseq_caps": "fairseq_caps",
        "fairseq_caps.vision": "vision",
        "hydra_plugins": "hydra_plugins",
    },
    package_data={
        "fairseq_caps": ["py.typed"],
        "fairseq_caps.routing.kernels.native": ["*.cpp", "*.h"],
        "fairseq_caps.experiment": ["recipes/*.toml"],
        "fairseq_caps.experiment.starter": ["*.jinja"],
        "fairseq_caps.experiment.report": ["*.jinja"],
    },
)
