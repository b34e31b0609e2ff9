# Every takt setting, at its default. Keep the lines that you change and delete the rest.
#   takt config --config takt.yaml    checks this file
#   takt serve --config takt.yaml     uses it; flags and TAKT_* variables override it
# Durations take a unit (30ms, 2s, 5m), and sizes may (512MiB).

config-version: 1

## Model

# A model folder, or a Hugging Face id to download.
model: HuggingFaceTB/SmolLM2-135M-Instruct

# The name that clients and metrics use. When unset, the value of model.
served-model-name: null

# The branch, tag or commit to download.
revision: main

# The most tokens in a prompt and its answer together. auto takes the model's context, shrunk to fit
# the KV cache; a number beyond either is an error.
max-model-len: auto

# One of none or fp8. fp8 quantizes the layers' weights and activations, on a Hopper GPU only. A
# checkpoint that is already in FP8 needs no setting.
quantization: none

# One of auto or dummy. dummy makes up random weights and needs only config.json.
load-format: auto

# A file with the Jinja template for chats. auto takes the model's own.
chat-template: auto

## Device

# One of auto, cpu or cuda. Where the model runs. auto takes a GPU when there is one, and otherwise
# logs why not.
device: auto

# Threads for the CPU kernels. auto follows the process's affinity and cgroup quota.
threads: auto

# One of auto, takt or cublas. Whose matrix multiplication runs on a GPU. auto is takt on Hopper and
# cublas elsewhere.
gemm: auto

# A file of measured tile choices for takt's GEMM. auto leaves them to a cost model.
gemm-table: auto

# On a GPU, makes an answer independent of its batch, as it always is on the CPU. It needs Hopper
# and takt's GEMM, and slows small batches.
deterministic: false

## Cache

# One of auto, 16, 32, 64, 128 or 256. Tokens in a block of the KV cache. auto is 16 on CPU and 64
# on CUDA.
block-size: auto

# One of auto or fp8. How keys and values are stored. auto is bf16. fp8 holds twice the tokens, less
# exactly, on a GPU of sm_90 or later.
kv-cache-dtype: auto

# The size of the KV cache. On CPU, auto is half of the available memory, up to 4GiB; on CUDA, what
# gpu-memory-utilization leaves.
kv-cache-memory-bytes: auto

# The share of the GPU's memory for weights, buffers and the KV cache together. Unused when
# kv-cache-memory-bytes is set.
gpu-memory-utilization: 0.9

# Reuse the cached blocks of a prompt that starts like an earlier one.
enable-prefix-caching: true

## Batch

# The most sequences that run at once.
max-num-seqs: 256

# The most tokens in a step: fewer shorten the gaps between tokens, more speed up prompts. auto is
# 512 on CPU and 8192 on CUDA, or max-num-seqs if that is more.
max-num-batched-tokens: auto

# Spread a long prompt over several steps, so that running streams keep moving.
enable-chunked-prefill: true

# The order of service. fcfs is first come, first served.
scheduling-policy: fcfs

## Targets

# A request misses its targets when its first token takes longer than this.
ttft-target: none

# A request misses its targets when its worst gap between tokens is longer than this.
itl-target: none

# A request misses its targets when its mean gap between tokens is longer than this.
tpot-target: none

# A request misses its targets when its last token takes longer than this.
e2e-target: none

## Admission

# The most requests in the queue. Others are refused at once.
max-num-waiting-reqs: 1024

# The most prompt tokens in the queue. An empty queue takes any valid prompt.
max-num-waiting-tokens: 1000000

# A request that has waited this long without starting is refused.
max-queue-time: 5m

# The longest answer to a request that sets no max_tokens.
max-output-tokens: 4096

## Network

# The address that both ports listen on. 0.0.0.0 opens them to other machines.
host: 127.0.0.1

# The port for gRPC. 0 picks a free one.
grpc-port: 50051

# The HTTP port, for the OpenAI API, metrics and health. 0 picks a free one.
port: 8000

# The most open HTTP connections. Further ones get 429, except for health and metrics.
max-connections: 10000

# The largest gRPC request or HTTP body.
max-request-bytes: 16MiB

# A stream whose client falls this far behind is cut off.
max-unread-bytes: 4MiB

## Life cycle

# How long accepted requests may go on after SIGTERM.
drain-timeout: 25s

## Observing

# One of debug, info, warning or error. The least severe message that is logged.
log-level: info

# One of text or json. json writes one object a line.
log-format: text

# The start of every metric's name. 'vllm:' feeds dashboards made for vLLM.
metrics-prefix: takt_

# The upper bounds of the latency histograms' buckets. auto runs from 100us to 10m and puts any
# quantile within 25%.
histogram-buckets: auto
