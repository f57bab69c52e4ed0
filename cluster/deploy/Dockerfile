# One image for the head and every worker. From the repository root:
#   docker build -f cluster/deploy/Dockerfile -t steadytrack .
# On x86-64, torch's default wheel includes CUDA, so GPU nodes need only NVIDIA's driver and Container
# Toolkit.
FROM python:3.14-slim-trixie AS wheel
WORKDIR /source
COPY pyproject.toml README.md ./
COPY cluster cluster
COPY jobs jobs
COPY trackclean trackclean
COPY vstab vstab
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.14-slim-trixie
# wget is for KubeRay's health probes. The others are for Ray's cluster launcher, as boto3 is on AWS.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
# hadolint ignore=DL3013
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    --mount=source=constraints.txt,target=/constraints.txt \
    pip install --no-cache-dir --constraint /constraints.txt /wheel/*.whl boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
