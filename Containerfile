# Talaria's gateway. docs/container.md says how to run it.

# Any Debian or Ubuntu image whose python3 is 3.11 to 3.14.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
# Python and tini run the gateway. The rest is for the agent's commands.
ARG PACKAGES=""
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates curl git procps python3 python3-pip python3-venv tini tzdata ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
WORKDIR /source
COPY requirements.lock .
RUN python3 -m venv /opt/talaria \
    && /opt/talaria/bin/pip install --no-cache-dir --require-hashes --no-deps -r requirements.lock
COPY . .
ARG EXTRAS=""
RUN /opt/talaria/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM system
COPY --from=build /opt/talaria /opt/talaria
# Only the program goes on the PATH, so that the agent's `python3` and `pip` are the system's.
RUN ln -s /opt/talaria/bin/talaria /usr/local/bin/talaria \
    && useradd --uid 10001 --create-home talaria \
    && install -d -o talaria -g talaria -m 0700 /data
USER talaria
WORKDIR /home/talaria
# The web page listens on the container's own address. Publish it on the host's loopback only.
ENV TALARIA_HOME=/data TALARIA_MONITORING_PORT=9121 WEB_HOST=0.0.0.0 LANG=C.UTF-8
VOLUME /data
EXPOSE 9120
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9121/healthz"]
# tini collects the processes that commands leave behind.
ENTRYPOINT ["tini", "--", "talaria"]
CMD ["gateway", "run"]
