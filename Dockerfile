FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
ARG VERSION=devel
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/holdfast-mqtt/holdfast/internal/app/cli.version=$VERSION" \
    -o /out/holdfast ./cmd/holdfast
RUN mkdir -p /out/lib/holdfast

FROM scratch
LABEL org.opencontainers.image.title=Holdfast org.opencontainers.image.licenses=Apache-2.0
# For bridges, Redis and token issuers over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/holdfast /usr/local/bin/
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/lib /var/lib
COPY LICENSE /usr/share/doc/holdfast/
# As variables, these also tell the health check and other commands where the broker is.
ENV HOLDFAST_DATA_DIR=/var/lib/holdfast HOLDFAST_ADMIN__ADDRESS=:18830
USER 65532:65532
VOLUME /var/lib/holdfast
EXPOSE 1883 18830
HEALTHCHECK --interval=10s --timeout=15s --start-period=1m CMD ["holdfast", "ready"]
ENTRYPOINT ["holdfast"]
CMD ["serve", "--listen", ":1883"]
