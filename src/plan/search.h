#pragma once

// The experiments behind a plan, each a series of replays.

#include <cstdint>
#include <string>
#include <vector>

#include "takt/plan/planner.h"

namespace takt::plan {

// Some settings on some GPUs.
struct Setup {
  Settings settings;
  int32_t gpus = 1;  // in each replica
  Replica replica;
  int32_t prefill_replicas = 0;  // beside those that are simulated
  double saturated_rate = 0;     // on the load in question; 0 until it is found
};

Result<Setup> make_setup(const Question& question, const Settings& settings, int32_t gpus);

Result<Replay> simulate(const Question& question, const Setup& setup,
                        const workload::Workload& workload, int32_t replicas);

struct MeanLengths {
  double input = 0;
  double output = 0;
  double share = 0;  // of the load, that these are the means of

  double total() const { return input + output; }
};

// Of the requests that `replica` would accept, or of all if it is null.
MeanLengths mean_lengths(const workload::Workload& workload, const Replica* replica);

// How many such requests the KV cache holds at their full length.
int64_t batch_cap(const Replica& replica, const MeanLengths& lengths);

// Requests a second through one replica whose queue never runs dry, whatever their latency.
Result<double> saturated_rate(const Question& question, const Setup& setup,
                              const workload::Workload& workload);

// The fewest replicas that keep up with the load, whatever the latency.
int32_t replicas_to_keep_up(const Setup& setup, const workload::Workload& workload);

// The fewest replicas, up to `most`, on which the load passes. 0 if there is no such number.
Result<int32_t> replicas_to_pass(const Question& question, const Setup& setup,
                                 const workload::Workload& workload, int32_t guess, int32_t most);

// A capacity search over `replicas` servers, starting at `first_rate`.
struct Search {
  workload::Spec spec;
  int32_t replicas = 1;
  double first_rate = 1;
  // No more than the saturated rate counts, although a run that ends may pass above it.
  bool sustained = false;
};

struct FoundCapacity {
  report::Capacity capacity;
  std::vector<report::Run> runs;
  Usage usage;  // of the headline among them
};

Result<FoundCapacity> search_capacity(const Question& question, const Setup& setup,
                                      const Search& search);

struct Tuning {
  Setup best;
  double rate_before = 0;
  double rate = 0;
};

// The batch limits, and perhaps the policy, with the highest capacity. They change only for a gain
// of 2% or more.
Result<Tuning> tune(const Question& question, const Setup& setup, const Search& search);

}  // namespace takt::plan
