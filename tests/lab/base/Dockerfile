# A base for the node image where none can be pulled: Debian, and Apache's Mesos 1.11.0 under the
# names that a Mesos package gives its programs.
FROM meslab-lab-debian
COPY libmesos.so /opt/lab/
COPY meslab /opt/lab/meslab
COPY programs.py /opt/lab/
RUN python3 -m compileall -q /opt/lab/meslab/drivers /opt/lab/meslab/*.py \
 && mkdir -p /usr/libexec/mesos \
 && for name in master agent containerizer executor default-executor fetcher io-switchboard; do \
      printf '#!/bin/sh\nexec /usr/bin/python3 -IS -X utf8 /opt/lab/programs.py %s "$@"\n' $name \
        > /usr/libexec/mesos/mesos-$name; \
    done \
 && chmod +x /usr/libexec/mesos/* \
 && mv /usr/libexec/mesos/mesos-master /usr/libexec/mesos/mesos-agent /usr/sbin
