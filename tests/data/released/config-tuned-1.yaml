# Written by takt plan --tune, from a simulation.
config-version: 1
model: llama-3.1-8b
tensor-parallel-size: 1
max-num-seqs: 16
max-num-batched-tokens: 256
scheduling-policy: fcfs
ttft-target: 500ms
itl-target: 30ms
