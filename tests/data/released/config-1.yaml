config-version: 1

# Model
model: owner/model
served-model-name: sample
revision: 0123e4
max-model-len: 100
quantization: fp8
load-format: dummy
chat-template: own.jinja

# Device
device: cuda
threads: 3
gemm: cublas
gemm-table: tiles.txt
deterministic: true
tensor-parallel-size: 2
tensor-parallel-graphs: true
hardware: h200-sxm

# Cache
block-size: 32
kv-cache-dtype: fp8
kv-cache-memory-bytes: 1000001
gpu-memory-utilization: 0.35
enable-prefix-caching: false

# Ceilings
max-num-seqs-ceiling: 12
max-num-batched-tokens-ceiling: 13

# Batch, live
max-num-seqs: 5
max-num-batched-tokens: 4
enable-chunked-prefill: false
scheduling-policy: static
num-speculative-tokens: 14

# Targets, live
ttft-target: 1500ms
itl-target: 30ms
tpot-target: 250us
e2e-target: 90s

# Admission, live
max-num-waiting-reqs: 6
max-num-waiting-tokens: 7
max-queue-time: 1500ms
max-output-tokens: 8

# Network
host: '::1'
grpc-port: 9
port: 10
api-key: none
admin-key: none
tenants: tenants-1.yaml
tls-cert: c.pem
tls-key: k.pem
max-connections: 11
max-request-bytes: 1536KiB
max-unread-bytes: 2000
grpc-max-connection-age: none

# Life cycle
step-timeout: 3s
drain-delay: 4s
drain-timeout: 2h

# Observing
log-level: error
log-format: json
request-log: r.jsonl
metrics-prefix: 'vllm:'
histogram-buckets: [500us, 2s]
otlp-traces-endpoint: 'https://[::1]:4318/v1/traces'

# Roles
prefill-servers: none
prefill-key: none
prefill-ca-cert: etc/ca.pem
prefill-min-tokens: 15
prefill-timeout: 5s
kv-link-speed: 25000000000

# Tenants: 2
# chat: keys 2, max-concurrent-requests 200, min-priority -10, weight 3
# batch: keys 1, max-concurrent-requests 2, min-priority 10, weight 1
