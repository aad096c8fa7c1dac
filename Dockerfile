FROM golang:1.27.5 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=0.1.0-dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /freshet ./cmd/freshet

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /freshet /freshet
USER 65532:65532
# Mount freshet.yaml here, and every command finds it.
WORKDIR /etc/freshet
EXPOSE 8080 8081
ENTRYPOINT ["/freshet"]
CMD ["run"]
