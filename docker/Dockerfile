# From the top of the checkout: docker build -f docker/Dockerfile -t gauss-cdc .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/gauss-cdc gauss-cdc
COPY --from=build /source/target/release/gauss-cdc /usr/local/bin/
USER 10001
# A job keeps its state under the working directory.
WORKDIR /var/lib/gauss-cdc
VOLUME /var/lib/gauss-cdc
ENTRYPOINT ["gauss-cdc"]
CMD ["--help"]
