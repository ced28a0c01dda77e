# Any glibc image with Python 3.11 or newer. NVIDIA's runtime mounts the driver's library, which needs glibc.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# For builds with no network: a folder of wheels, and 1.
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX=0
RUN python -m venv /opt/gpuledger
COPY requirements.txt /src/
RUN /opt/gpuledger/bin/pip install --no-deps --only-binary :all: -r /src/requirements.txt
COPY pyproject.toml README.md LICENSE /src/
COPY gpuledger /src/gpuledger
COPY certs /src/certs
COPY webhook /src/webhook
RUN /opt/gpuledger/bin/pip install --no-deps /src && /opt/gpuledger/bin/pip uninstall -y pip setuptools

FROM ${BASE}
COPY --from=build /opt/gpuledger /opt/gpuledger
# LD_LIBRARY_PATH is where GKE mounts the driver. MALLOC_ARENA_MAX keeps each thread from growing a heap of its own.
ENV PATH=/opt/gpuledger/bin:/usr/local/bin:/usr/bin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    MALLOC_ARENA_MAX=2
USER 65532:65532
CMD ["gpuledger-webhook", "--help"]
