# Build from the repository's top folder: docker build -f cmd/klamm/packaging/Dockerfile .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-w -o /klamm ./cmd/klamm

# Alpine's wget runs the health check.
FROM alpine:3
RUN addgroup -g 10001 klamm && adduser -D -H -u 10001 -G klamm klamm && mkdir /var/lib/klamm && chown klamm:klamm /var/lib/klamm
COPY --from=build /klamm /usr/local/bin/klamm
USER 10001:10001
# Only a default: a file, or the volume of the image that this one replaces, comes first.
ENV KLAMM_DEFAULT_LOG_DIRS=/var/lib/klamm/data KAFKA_KLAMM_HTTP_ADDRESS=:9192
VOLUME /var/lib/klamm
EXPOSE 9092 9192
ENTRYPOINT ["klamm"]
CMD ["broker"]
