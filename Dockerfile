# stockade with everyday tools: an image to start from for `--backend kubernetes`, and for `--backend landlock`
# in a container. Add your agent on top of it, outside any home.
#
#   docker build --tag stockade .
#   docker run --rm stockade stockade run --backend landlock -- python3 --version

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git jq make nodejs npm python3 python3-venv ripgrep \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --create-home agent \
    && install --directory --owner agent --group agent /work
COPY --from=build /src/target/release/stockade /usr/local/bin/stockade
USER 65532:65532
WORKDIR /work
CMD ["stockade", "--help"]
