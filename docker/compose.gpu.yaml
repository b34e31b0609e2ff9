# docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up --build
# For one server: scaled up, every copy would be given the same GPU.
services:
  takt:
    image: takt
    build:
      args: {DEVICE: cuda}
    # Fail, rather than fall back to the CPU, when the GPU does not reach the container.
    environment: [TAKT_DEVICE=cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
