"""Which folders are packages. All other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["fairseq_caps", "fairseq_caps.*"]),
    package_data={"fairseq_caps": ["py.typed"]},
)
