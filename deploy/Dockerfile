# From the checkout's root: docker build -f deploy/Dockerfile -t linn .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --profile dist && cp target/dist/linn /linn

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/linn linn \
    && install -d -o linn -g linn /var/lib/linn /var/cache/linn
COPY --from=build /linn /usr/local/bin/linn
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/linn
ENV LINN_SPILL_DIR=/var/cache/linn/spill LINN_CACHE_DIR=/var/cache/linn/data
EXPOSE 32010 32011
ENTRYPOINT ["linn"]
# It refuses to start until it is given a config with users, or LINN_INSECURE=true.
CMD ["serve", "--listen=0.0.0.0:32010", "--http=0.0.0.0:32011"]
