# The servers of compose.yaml read this file, and apply its live settings when it is saved.
# examples/takt.yaml lists every setting.
model: HuggingFaceTB/SmolLM2-135M-Instruct

ttft-target: 2s
itl-target: 250ms

# Longer than HAProxy needs to see that a server is unready: two checks, a second apart.
drain-delay: 5s
drain-timeout: 60s
