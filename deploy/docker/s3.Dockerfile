# The build of MinIO that the tests use.
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
FROM $MICROMAMBA_IMAGE
USER root
RUN micromamba install --yes --name base --override-channels --channel conda-forge minio-server curl \
    && micromamba clean --all --yes \
    && install --directory --owner 10001 /data
ENV PATH=/opt/conda/bin:$PATH HOME=/tmp
USER 10001
ENTRYPOINT []
