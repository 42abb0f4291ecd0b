# One broker, storing on a volume. See docs/docker.md.
name: holdfast

services:
  holdfast:
    build: ../..
    environment:
      # Set up logins before you publish the port beyond 127.0.0.1.
      HOLDFAST_AUTH__ALLOW_ANONYMOUS: "true"
      HOLDFAST_ADMIN__ALLOWED_HOSTS: holdfast
    ports:
      - 127.0.0.1:1883:1883
      - 127.0.0.1:18830:18830
    volumes:
      - data:/var/lib/holdfast
    restart: unless-stopped
    stop_grace_period: 1m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
