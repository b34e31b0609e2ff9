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

# One of none, int8 or fp8. int8 quantizes every matrix at load, in blocks of 32, on the CPU only.
# fp8 quantizes the layers' weights and activations, on a Hopper GPU only. A checkpoint that is
# already in FP8 needs no setting.
quantization: none

# One of auto or dummy. dummy makes up random weights and needs only config.json.
load-format: auto

# A file with the Jinja template for chats. auto takes the model's own.
chat-template: auto

## Device

# One of auto, cpu, cuda or sim. Where the model runs. auto takes a GPU when there is one, and
# otherwise logs why not. sim computes nothing, and takes the time that hardware would.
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

# How many GPUs share the model. auto is 1 for a server, and takt plan picks the size that needs the
# fewest GPUs.
tensor-parallel-size: auto

# Capture CUDA graphs when several GPUs share the model. NCCL warns that this can deadlock.
tensor-parallel-graphs: false

# The GPU that sim and takt plan model: h100-sxm, h200-sxm, or a profile's file.
hardware: h100-sxm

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

## Ceilings

# How far a reload may raise max-num-seqs. It sizes buffers at start-up. auto is 512, or
# max-num-seqs if that is more.
max-num-seqs-ceiling: auto

# The same for max-num-batched-tokens. auto is 2048 on CPU and 16384 on CUDA, or
# max-num-batched-tokens if that is more.
max-num-batched-tokens-ceiling: auto

## Batch, live

# The most sequences that run at once.
max-num-seqs: 256

# The most tokens in a step: fewer shorten the gaps between tokens, more speed up prompts. The
# targets policy may take fewer. auto is 512 on CPU and 8192 on CUDA, or max-num-seqs if that is
# more.
max-num-batched-tokens: auto

# Spread a long prompt over several steps, so that running streams keep moving.
enable-chunked-prefill: true

# One of targets, fcfs or static. targets orders requests and sizes steps to keep the latency
# targets. fcfs is first come, first served. static, a baseline, runs each batch to its end before
# the next.
scheduling-policy: targets

# The most tokens that a step guesses ahead for a sequence, by looking up its last few in its own
# text. 0 turns guessing off.
num-speculative-tokens: 0

## Targets, live

# A request misses its targets when its first token takes longer than this. Unset, the targets
# policy derives one.
ttft-target: none

# A request misses its targets when its worst gap between tokens is longer than this. Unset, the
# targets policy derives one.
itl-target: none

# A request misses its targets when its mean gap between tokens is longer than this.
tpot-target: none

# A request misses its targets when its last token takes longer than this.
e2e-target: none

## Admission, live

# The most requests in the queue. Others are refused at once.
max-num-waiting-reqs: 1024

# The most prompt tokens in the queue. An empty queue takes any valid prompt.
max-num-waiting-tokens: 1000000

# A request that has waited this long without starting is refused. The targets policy refuses it as
# soon as it can tell.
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

# The key that clients must send as a bearer token. Health and metrics need none.
api-key: none

# The key for /debug/requests and takt explain, which need it once any key is set.
admin-key: none

# A YAML file that gives each tenant its keys, its limits and a prefix cache of its own.
tenants: none

# A PEM certificate chain. With it, both ports speak only TLS.
tls-cert: none

# The certificate's private key, in PEM and without a passphrase.
tls-key: none

# The most open connections on each port. Further ones are refused as overload, except for health
# and metrics.
max-connections: 10000

# The largest gRPC request or HTTP body.
max-request-bytes: 16MiB

# A stream whose client falls this far behind is cut off.
max-unread-bytes: 4MiB

# A gRPC client is asked to reconnect after about this long, so that it finds new replicas. Its open
# calls go on.
grpc-max-connection-age: 30m

## Life cycle

# A step that takes longer than this is stuck: liveness fails and the server exits.
step-timeout: 5m

# How long after SIGTERM the server is unready but still takes requests, while load balancers find
# out.
drain-delay: 0s

# How long accepted requests may go on after SIGTERM and drain-delay.
drain-timeout: 25s

## Observing

# One of debug, info, warning or error. The least severe message that is logged.
log-level: info

# One of text or json. json writes one object a line.
log-format: text

# A file that gets a line of JSON for each request: where its time went, but never its text.
request-log: none

# The start of every metric's name. 'vllm:' feeds dashboards made for vLLM.
metrics-prefix: takt_

# The upper bounds of the latency histograms' buckets. auto runs from 100us to 10m and puts any
# quantile within 25%.
histogram-buckets: auto

# Where spans are sent over OTLP/HTTP, such as http://localhost:4318/v1/traces.
otlp-traces-endpoint: none

## Roles

# Servers that compute this one's long prompts and send it the KV blocks. If they fail, it computes
# the prompts itself.
prefill-servers: none

# The secret that this server shows to its prefill-servers. A server that lists none computes
# prompts for whoever shows it.
prefill-key: none

# A PEM file of the authorities that vouch for grpcs:// prefill servers. auto takes the system's.
prefill-ca-cert: auto

# A prompt goes to a prefill server when at least this many of its tokens are not in the prefix
# cache.
prefill-min-tokens: 1024

# A transfer that moves no block for this long is given up: the prefill server frees the blocks, and
# the other computes the rest.
prefill-timeout: 10s

# The bytes a second that sim and takt plan assume a server can take in from its prefill servers.
kv-link-speed: 10GiB
