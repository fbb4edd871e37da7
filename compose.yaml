# `docker compose up --build` prints the link to the web page. See docs/container.md.
services:
  talaria:
    build:
      context: .
      dockerfile: Containerfile
    image: localhost/talaria
    hostname: talaria # a shared board knows a machine by its name
    restart: unless-stopped
    stop_grace_period: 60s # a turn in progress may finish
    ports:
      - 127.0.0.1:9120:9120
    volumes:
      - data:/data
    # The sandbox needs no capability, and works under the default seccomp profile.
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # Podman leaves the image's own check out of an OCI image.
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:9121/healthz"]
      interval: 30s
      timeout: 10s
      start_period: 60s

volumes:
  data:
