#include "search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "takt/report/summary.h"

namespace takt::plan {
namespace {

using workload::Workload;

constexpr double kTolerance = 0.01;
// Added to the ids of prefixes, so that a request that is used again does not find its own.
constexpr uint64_t kLap = uint64_t{1} << 40;
// With more requests than this, a search over fleets simulates only some of the replicas.
constexpr size_t kEnoughRequests = 4000;
constexpr std::array kTokenBudgets = {16384, 8192, 4096, 3072, 2048, 1536, 1280,
                                      1024,  896,  768,  640,  512,  384,  256,
                                      192,   128,  96,   64,   48,   32,   16};
constexpr std::array kBatchSizes = {1024, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16, 8, 4};

bool takes(const Replica& replica, const workload::Item& item) {
  const SchedulerConfig& config = replica.engine.scheduler;
  return int64_t{item.input_tokens} + item.output_tokens <= replica.max_model_len &&
         (config.enable_chunked_prefill || item.input_tokens <= config.max_num_batched_tokens);
}

// `count` of the requests that `replica` takes, which must be some, as a closed loop.
Workload sample_of(const Workload& workload, const Replica& replica, size_t count, int32_t users) {
  std::vector<const workload::Item*> taken;
  for (const workload::Item& item : workload.items) {
    if (takes(replica, item)) taken.push_back(&item);
  }
  // Neighbours share prefixes. Otherwise they are spread out, by a stride that is odd and no
  // multiple of five, so as not to fall in step with a pattern such as one long prompt in ten.
  size_t stride = workload.prefix_block_tokens > 0 ? 1 : std::max<size_t>(taken.size() / count, 1);
  while (stride % 2 == 0 || stride % 5 == 0) --stride;
  Workload sample{.classes = workload.classes,
                  .concurrency = users,
                  .prefix_block_tokens = workload.prefix_block_tokens};
  for (size_t i = 0; i < count; ++i) {
    workload::Item& item = sample.items.emplace_back(*taken[i * stride % taken.size()]);
    for (uint64_t& id : item.prefix_ids) id += kLap * (i * stride / taken.size());
  }
  return sample;
}

// A cycle is a think time and an answer, or by Little's law longer if the replica is full.
std::vector<Duration> user_starts(const Question& question, const Setup& setup,
                                  const Workload& workload, int32_t replicas) {
  if (!question.spread_users || workload.concurrency < 2 || setup.saturated_rate == 0) return {};
  const MeanLengths lengths = mean_lengths(workload, &setup.replica);
  StepShape prompt;
  prompt.add(0, static_cast<int32_t>(lengths.input), 1);
  StepShape decode;
  decode.add(static_cast<int32_t>(lengths.input), 1, 1);
  const StepCost& cost = *setup.replica.engine.cost;
  const double alone = to_seconds(workload.think_time + cost.predict(prompt)) +
                       (lengths.output * to_seconds(cost.predict(decode)));
  const double cycle = std::max(alone, workload.concurrency / (setup.saturated_rate * replicas));
  std::vector<Duration> starts(workload.concurrency);
  for (int32_t user = 0; user < workload.concurrency; ++user) {
    const double phase = sampling_uniform(mix_bits(question.spec.seed), user);
    starts[user] = std::chrono::round<Duration>(
        std::chrono::duration<double>(phase * std::min(cycle, to_seconds(workload::kMaxSpan))));
  }
  return starts;
}

// What the first `kept` of `replicas` would be dealt.
Workload share_of(const Workload& workload, int32_t replicas, int32_t kept) {
  const int32_t users = workload.concurrency;
  Workload share{.name = workload.name,
                 .classes = workload.classes,
                 .concurrency = (users / replicas * kept) + std::min(users % replicas, kept),
                 .think_time = workload.think_time,
                 .prefix_block_tokens = workload.prefix_block_tokens};
  for (size_t i = 0; i < workload.items.size(); ++i) {
    if (std::cmp_less((users > 0 ? i % users : i) % replicas, kept)) {
      share.items.push_back(workload.items[i]);
    }
  }
  return share;
}

Result<bool> passes_on(const Question& question, const Setup& setup, const Workload& workload,
                       int32_t replicas) {
  TAKT_ASSIGN_OR_RETURN(const Replay replay, simulate(question, setup, workload, replicas));
  return report::passes(replay.run, question.judgement);
}

Result<bool> some_pass_on(const Question& question, const Setup& setup, const Workload& workload,
                          int32_t replicas) {
  const auto kept = static_cast<int32_t>(
      std::clamp<size_t>((kEnoughRequests * replicas / workload.items.size()) + 1, 1, replicas));
  return passes_on(question, setup, share_of(workload, replicas, kept), kept);
}

// Whether far too many requests miss even with a server to themselves.
Result<bool> is_hopeless(const Question& question, const Setup& setup, const Workload& workload) {
  TAKT_ASSIGN_OR_RETURN(
      const Replay alone,
      simulate(question, setup,
               sample_of(workload, setup.replica, std::min<size_t>(workload.items.size(), 200), 1),
               1));
  report::Judgement lenient = question.judgement;
  lenient.attainment -= 0.03;
  return !report::passes(alone.run, lenient);
}

Settings with_limits(Settings settings, int32_t tokens, int32_t sequences) {
  settings.max_num_batched_tokens = tokens;
  settings.max_num_seqs = std::min(sequences, tokens);
  return settings;
}

// Most candidates cost one run, since they fail just above the best rate so far.
Status try_settings(const Question& question, Search search, const Settings& settings,
                    Tuning& tuning) {
  constexpr int32_t kNoCeiling = std::numeric_limits<int32_t>::max();
  if (settings.max_num_batched_tokens >
          settings.max_num_batched_tokens_ceiling.value_or(kNoCeiling) ||
      settings.max_num_seqs > settings.max_num_seqs_ceiling.value_or(kNoCeiling)) {
    return {};
  }
  Result<Setup> setup = make_setup(question, settings, tuning.best.gpus);
  if (!setup.ok()) return {};  // its buffers do not fit
  const double gain = tuning.rate * (1 + (2 * kTolerance));
  search.first_rate = gain > 0 ? gain : search.first_rate / 64;
  TAKT_ASSIGN_OR_RETURN(const Workload workload,
                        workload::build_at_rate(search.spec, search.first_rate));
  // Requests that could never fit are left out of the attainment, which must not count as a gain.
  if (mean_lengths(workload, &setup->replica).share <
      mean_lengths(workload, &tuning.best.replica).share) {
    return {};
  }
  TAKT_ASSIGN_OR_RETURN(const bool better, passes_on(question, *setup, workload, search.replicas));
  if (!better) return {};
  TAKT_ASSIGN_OR_RETURN(setup->saturated_rate, saturated_rate(question, *setup, workload));
  TAKT_ASSIGN_OR_RETURN(const FoundCapacity found, search_capacity(question, *setup, search));
  if (found.capacity.rate < gain) return {};
  tuning.best = *std::move(setup);
  tuning.rate = found.capacity.rate;
  return {};
}

}  // namespace

Result<Setup> make_setup(const Question& question, const Settings& settings, int32_t gpus) {
  TAKT_ASSIGN_OR_RETURN(Replica replica, question.replica(settings, gpus));
  return Setup{.settings = settings,
               .gpus = gpus,
               .replica = std::move(replica),
               .prefill_replicas = question.prefill_replicas};
}

Result<Replay> simulate(const Question& question, const Setup& setup, const Workload& workload,
                        int32_t replicas) {
  const std::string what = std::to_string(workload.items.size()) + " requests on " +
                           std::to_string(replicas) + " x " + std::to_string(setup.gpus) + " " +
                           question.hardware.name;
  const auto progress = [&](double share) {
    if (question.progress) question.progress(what, share);
  };
  return replay(setup.replica, workload, replicas, progress,
                user_starts(question, setup, workload, replicas),
                {.count = setup.prefill_replicas,
                 .min_tokens = setup.settings.prefill_min_tokens,
                 .timeout = setup.settings.prefill_timeout,
                 .link_bytes_per_second = setup.settings.kv_link_bytes_per_second});
}

MeanLengths mean_lengths(const Workload& workload, const Replica* replica) {
  MeanLengths sum;
  double count = 0;
  for (const workload::Item& item : workload.items) {
    if (replica != nullptr && !takes(*replica, item)) continue;
    sum.input += item.input_tokens;
    sum.output += item.output_tokens;
    ++count;
  }
  if (count == 0) return {};
  return {sum.input / count, sum.output / count,
          count / static_cast<double>(workload.items.size())};
}

int64_t batch_cap(const Replica& replica, const MeanLengths& lengths) {
  const SchedulerConfig& pool = replica.engine.scheduler;
  return pool.num_blocks / static_cast<int64_t>(std::ceil(lengths.total() / pool.block_size));
}

Result<double> saturated_rate(const Question& question, const Setup& setup,
                              const Workload& workload) {
  Setup patient = setup;
  patient.saturated_rate = 0;
  patient.prefill_replicas = 0;
  EngineConfig& engine = patient.replica.engine;
  engine.max_num_waiting_reqs = std::numeric_limits<int32_t>::max();
  engine.max_num_waiting_tokens = std::numeric_limits<int64_t>::max();
  engine.scheduler.max_queue_time = Duration::max();
  if (engine.scheduler.policy == SchedulingPolicy::kTargets) {
    engine.scheduler.policy = SchedulingPolicy::kFcfs;
  }
  const MeanLengths lengths = mean_lengths(workload, &setup.replica);
  if (lengths.share == 0) {
    const Workload first{.items = {workload.items.front()},
                         .prefix_block_tokens = workload.prefix_block_tokens};
    TAKT_ASSIGN_OR_RETURN(const Replay refused, replay(setup.replica, first));
    return invalid_argument("no request can be served: " + refused.run.records.front().error);
  }
  const int64_t batch = std::clamp<int64_t>(batch_cap(setup.replica, lengths), 64,
                                            std::max(engine.scheduler.max_num_seqs, 64));
  Workload sample = sample_of(workload, setup.replica, 4 * batch, static_cast<int32_t>(2 * batch));
  const auto seconds = [&]() -> Result<double> {
    TAKT_ASSIGN_OR_RETURN(const Replay run, simulate(question, patient, sample, 1));
    return to_seconds(std::ranges::max_element(run.run.records, {}, &report::Record::ended)->ended);
  };
  // The same requests once and twice over: filling and draining take as long in both.
  const size_t count = sample.items.size();
  TAKT_ASSIGN_OR_RETURN(const double once, seconds());
  for (size_t i = 0; i < count; ++i) {
    workload::Item again = sample.items[i];
    for (uint64_t& id : again.prefix_ids) id = ~id;
    sample.items.push_back(std::move(again));
  }
  TAKT_ASSIGN_OR_RETURN(const double twice, seconds());
  return static_cast<double>(count) / std::max(twice - once, twice / 4);
}

int32_t replicas_to_keep_up(const Setup& setup, const Workload& workload) {
  const MeanLengths lengths = mean_lengths(workload, &setup.replica);
  const double saturated = setup.saturated_rate;
  double needed = workload.rate.value_or(0) * lengths.share / saturated;
  if (workload.concurrency > 0) {
    // Little's law: a full replica has `batch` users in service and the rest thinking.
    const int64_t batch = std::clamp<int64_t>(batch_cap(setup.replica, lengths), 1,
                                              setup.replica.engine.scheduler.max_num_seqs);
    needed = workload.concurrency /
             (static_cast<double>(batch) + (saturated * to_seconds(workload.think_time)));
  }
  return static_cast<int32_t>(std::clamp(std::ceil(needed), 1.0, 1e7));
}

Result<int32_t> replicas_to_pass(const Question& question, const Setup& setup,
                                 const Workload& workload, int32_t guess, int32_t most) {
  // More replicas than users, or than requests, would stand idle.
  most = static_cast<int32_t>(std::min<int64_t>(
      most, workload.concurrency > 0 ? workload.concurrency : std::ssize(workload.items)));
  // A run ends, so a queue that grows without end may still pass it.
  const int32_t least =
      workload.concurrency > 0 ? 1 : std::min<int32_t>(guess, std::ssize(workload.items));
  if (most < least) return 0;
  TAKT_ASSIGN_OR_RETURN(const bool hopeless, is_hopeless(question, setup, workload));
  if (hopeless) return 0;

  int32_t failing = least - 1;
  int32_t passing = most + 1;
  for (int32_t next = std::min(guess, most); passing - failing > 1;) {
    TAKT_ASSIGN_OR_RETURN(const bool passed, some_pass_on(question, setup, workload, next));
    (passed ? passing : failing) = next;
    next = passing > most ? std::min(2 * failing, most) : (failing + passing) / 2;
  }
  // The replicas that were left out may do a little worse.
  for (; passing <= most; passing += (passing / 50) + 1) {
    TAKT_ASSIGN_OR_RETURN(const bool passed, passes_on(question, setup, workload, passing));
    if (passed) return passing;
  }
  return 0;
}

Result<FoundCapacity> search_capacity(const Question& question, const Setup& setup,
                                      const Search& search) {
  FoundCapacity found;
  std::vector<Usage> usages;
  const auto run_at = [&](double rate) -> Result<report::Run> {
    TAKT_ASSIGN_OR_RETURN(const Workload workload, workload::build_at_rate(search.spec, rate));
    TAKT_ASSIGN_OR_RETURN(Replay replay, simulate(question, setup, workload, search.replicas));
    usages.push_back(replay.usage);
    return std::move(replay.run);
  };
  const double most = search.sustained
                          ? setup.saturated_rate * (search.replicas + setup.prefill_replicas)
                          : search.first_rate * 1e4;
  const report::CapacitySearch rates{.first_rate = search.first_rate,
                                     .least_rate = search.first_rate / 256,
                                     .most_rate = most,
                                     .tolerance = kTolerance};
  TAKT_ASSIGN_OR_RETURN(found.capacity,
                        report::find_capacity(rates, question.judgement, run_at, found.runs));
  if (search.sustained && !found.capacity.failing_rate) {
    found.capacity.failing_rate = found.capacity.rate * (1 + kTolerance);
  }
  for (size_t i = 0; i < found.runs.size(); ++i) {
    if (found.runs[i].headline) found.usage = usages[i];
  }
  return found;
}

Result<Tuning> tune(const Question& question, const Setup& setup, const Search& search) {
  using Policy = Settings::SchedulingPolicy;
  TAKT_ASSIGN_OR_RETURN(const FoundCapacity before, search_capacity(question, setup, search));
  Tuning tuning{.best = setup, .rate_before = before.capacity.rate, .rate = before.capacity.rate};
  std::vector<Settings> bases = {setup.settings};
  if (question.tune_policy) {
    const bool is_fcfs = setup.settings.scheduling_policy == Policy::kFcfs;
    bases.emplace_back(setup.settings).scheduling_policy =
        is_fcfs ? Policy::kTargets : Policy::kFcfs;
  }
  for (const Settings& base : bases) {
    for (const int32_t tokens : kTokenBudgets) {
      TAKT_RETURN_IF_ERROR(
          try_settings(question, search, with_limits(base, tokens, base.max_num_seqs), tuning));
    }
  }
  const Settings best = tuning.best.settings;
  const int32_t tokens = tuning.best.replica.engine.scheduler.max_num_batched_tokens;
  for (const int32_t sequences : kBatchSizes) {
    TAKT_RETURN_IF_ERROR(
        try_settings(question, search, with_limits(best, tokens, sequences), tuning));
  }
  return tuning;
}

}  // namespace takt::plan
