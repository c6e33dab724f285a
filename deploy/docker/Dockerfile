# Build from the repository's root. `control` runs the API or the scheduler, and `worker` runs sandboxes.
ARG DEBIAN_IMAGE=debian:12-slim

FROM $DEBIAN_IMAGE AS installed
ENV PATH=/opt/sandfarm/bin:$PATH PYTHONUNBUFFERED=1
COPY . /source
RUN /source/deploy/install control \
    && rm -rf /var/lib/apt/lists/* /root/.npm
COPY deploy/make-secrets deploy/docker/healthcheck.py /usr/local/bin/

FROM installed AS control
RUN useradd --uid 10001 sandfarm
USER 10001
EXPOSE 8700
CMD ["sandfarm", "serve", "api"]

FROM installed AS worker
# In a container with a PID namespace of its own, sandboxes' processes are orphans that only tini reaps.
RUN /source/deploy/install worker \
    && apt-get -qq install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* /root/.npm
COPY deploy/docker/serve-replica /usr/local/bin/
# A container that is stopped may never start again.
ENV SANDFARM_SUSPEND_ON_STOP=true
ENTRYPOINT ["tini", "-s", "--"]
CMD ["sandfarm", "serve", "worker"]
