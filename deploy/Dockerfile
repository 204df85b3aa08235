# From the repository's root:
#   docker build -f deploy/Dockerfile -t antiphon:cpu .
#   docker build -f deploy/Dockerfile -t antiphon:gpu --build-arg RUNTIME=nvidia/cuda:13.0.1-runtime-ubuntu24.04 .
# The binary is the same in both. The second adds NVRTC and cuBLAS, which it loads when it finds a GPU.
# Those are CUDA 13's, which need a driver of release 580. For 550, give a RUNTIME of CUDA 12.4.
ARG RUNTIME=debian:bookworm-slim

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    python3 deploy/release.py /archive \
    && mkdir /release \
    && tar -xzf /archive/antiphon-*.tar.gz -C /release --strip-components=1

FROM ${RUNTIME}
# espeak-ng gives the phonemes of voices in languages other than English.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates espeak-ng \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner=65532 --group=65532 /models /cache
COPY --from=build /release/antiphon /usr/local/bin/
COPY --from=build /release/LICENSE /release/THIRD-PARTY.txt /usr/share/doc/antiphon/
ENV ANTIPHON_HOST=0.0.0.0 HF_HOME=/models XDG_CACHE_HOME=/cache
USER 65532:65532
VOLUME /models
# WebRTC takes the UDP port, and needs ANTIPHON_PUBLIC_ADDRESS.
EXPOSE 8000 8000/udp
ENTRYPOINT ["antiphon"]
CMD ["serve"]
