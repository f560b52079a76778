"""Which folders are packages. All other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

vision = ["fairseq_caps.vision", *(f"fairseq_caps.vision.{sub}" for sub in find_packages("vision"))]

setup(
    packages=find_packages(include=["fairseq_caps", "fairseq_caps.*"]) + vision,
    package_dir={"fairseq_caps": "fairseq_caps", "fairseq_caps.vision": "vision"},
    package_data={
        "fairseq_caps": ["py.typed"],
        "fairseq_caps.routing.kernels.native": ["*.cpp", "*.h"],
        "fairseq_caps.experiment": ["recipes/*.toml"],
        "fairseq_caps.experiment.report": ["*.jinja"],
    },
)
