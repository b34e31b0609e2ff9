# syntax=docker/dockerfile:1
# From the root of the checkout:
#   docker build -f docker/Dockerfile -t takt .                               # GPU and CPU
#   docker build -f docker/Dockerfile -t takt:cpu --build-arg DEVICE=cpu .    # CPU only
ARG DEVICE=cuda

# Only files come from NVIDIA's image, so that the compiler and the libraries are Debian 12's, with
# which takt is tested.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS toolkit

FROM debian:12-slim AS builder-cpu
ENV TAKT_CUDA=OFF

FROM debian:12-slim AS builder-cuda
ENV TAKT_CUDA=ON
COPY --from=toolkit /usr/local/cuda-13.0 /usr/local/cuda

FROM builder-${DEVICE} AS build
WORKDIR /src
# The packages first, so that a change to the code does not install them again.
COPY scripts/lib/common.sh scripts/lib/
RUN ["bash", "-euc", ". scripts/lib/common.sh; need_server_packages; need_packages dpkg-dev file"]
COPY . .
RUN --mount=type=cache,target=/ccache \
    CCACHE_DIR=/ccache scripts/build && cpack --config build/CPackConfig.cmake -B /package

FROM debian:12-slim AS runtime-cpu

FROM debian:12-slim AS runtime-cuda
# For `gemm: cublas`. The package brings the CUDA runtime, and the container runtime the driver.
COPY --from=toolkit /usr/local/cuda-13.0/targets/x86_64-linux/lib/libcublas.so.13 \
     /usr/local/cuda-13.0/targets/x86_64-linux/lib/libcublasLt.so.13 /usr/lib/takt/
# For tensor-parallel-size.
COPY --from=toolkit /usr/lib/x86_64-linux-gnu/libnccl.so.2 /usr/lib/takt/
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime-${DEVICE}
RUN --mount=from=build,source=/package,target=/package \
    apt-get update \
    && apt-get install -y --no-install-recommends /package/takt_*.deb curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /cache --shell /usr/sbin/nologin takt \
    && install -d -o takt -g takt /cache
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
ENV TAKT_HOST=0.0.0.0 HF_HOME=/cache/huggingface
VOLUME /cache
EXPOSE 8000 50051
# The start period covers a download.
HEALTHCHECK --interval=10s --timeout=3s --start-period=30m \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8000/health"]
ENTRYPOINT ["takt"]
CMD ["serve"]
