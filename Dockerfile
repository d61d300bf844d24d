# Any base with python3 (3.11 or later) and its venv module will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# For a mirror, or a folder of wheels.
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
ENV PATH=/opt/tensorwire/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
# Dependencies first, so that a change of code does not fetch them again.
COPY deploy/constraints.txt ./
RUN python3 -m venv /opt/tensorwire && pip install --only-binary :all: --requirement constraints.txt
COPY pyproject.toml README.md ./
COPY client/tensorwire client/tensorwire
COPY service/tensorwire_service service/tensorwire_service
RUN pip install --constraint constraints.txt .

FROM build AS build-cpu
RUN pip uninstall --yes pip setuptools

FROM build AS build-gpu
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
COPY deploy/constraints-gpu.txt ./
RUN pip install --only-binary :all: --constraint constraints.txt --requirement constraints-gpu.txt \
    && pip uninstall --yes pip setuptools

FROM ${BASE} AS runtime
COPY deploy/healthcheck.py /opt/tensorwire/
RUN install -d -o 10001 -g 10001 /data
# Kernels are compiled for the CPU that runs them, so their cache cannot be part of the image.
# The server's own pool spreads products over the quota; BLAS would count the host's cores.
ENV PATH=/opt/tensorwire/bin:$PATH \
    TENSORWIRE_HOST=0.0.0.0 \
    TENSORWIRE_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/kernel-cache \
    OPENBLAS_NUM_THREADS=1
USER 10001:10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python3", "/opt/tensorwire/healthcheck.py"]
ENTRYPOINT ["tensorwire"]
CMD ["serve"]

# The CUDA libraries come as wheels, and the host's container toolkit supplies the driver.
FROM runtime AS gpu
COPY --from=build-gpu /opt/tensorwire /opt/tensorwire
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility CUPY_CACHE_DIR=/data/kernel-cache/cupy

FROM runtime AS cpu
COPY --from=build-cpu /opt/tensorwire /opt/tensorwire
