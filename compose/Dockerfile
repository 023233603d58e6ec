# The node image. It serves as master, as agent and as ZooKeeper.
ARG BASE=avhost/mesos-mini:v1.11.0-0.8.0

FROM ${BASE} AS tools
LABEL meslab.stage=tools
USER root
RUN command -v gcc || { apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends gcc libc6-dev; }
# For the web guard in Marathon's published image, which is for amd64. All else works without it.
RUN command -v x86_64-linux-gnu-gcc || [ "$(uname -m)" = x86_64 ] || { apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
      gcc-x86-64-linux-gnu libc6-dev-amd64-cross; } || true
COPY src /src
RUN sh /src/build

FROM ${BASE}
USER root
COPY --from=tools /opt/meslab /opt/meslab
COPY scripts /opt/meslab
# Nodes are called NAME.localhost. Other name services would answer that with the loopback address.
RUN sh /opt/meslab/check-base && sh /opt/meslab/complete-base && sh /opt/meslab/guard-executors \
 && echo 'hosts: files dns' > /tmp/hosts && sed '/^hosts:/d' /etc/nsswitch.conf >> /tmp/hosts \
 && mv /tmp/hosts /etc/nsswitch.conf
# An agent keeps its image over an upgrade, so meslab looks for this before it uses the option.
LABEL meslab.task.env-from-data=1
HEALTHCHECK NONE
STOPSIGNAL SIGTERM
ENTRYPOINT ["/bin/sh", "/opt/meslab/entrypoint"]
CMD []
