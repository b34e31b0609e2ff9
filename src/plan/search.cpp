#include "search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "takt/report/summary.h"

namespace takt::plan {
namespace {

using workload::Workload;

constexpr double kTolerance = 0.01;
// With more requests than this, a search over fleets simulates only some of the replicas.
constexpr size_t kEnoughRequests = 4000;

// At most `count` of the requests, evenly spread, as a closed loop.
Workload sample_of(const Workload& workload, size_t count, int32_t users) {
  Workload sample{.classes = workload.classes,
                  .concurrency = users,
                  .prefix_block_tokens = workload.prefix_block_tokens};
  count = std::min(count, workload.items.size());
  // Odd, and no multiple of five, so as not to fall in step with a pattern such as one long in ten.
  size_t stride = workload.items.size() / count;
  while (stride % 2 == 0 || stride % 5 == 0) --stride;
  for (size_t i = 0; i < count; ++i) sample.items.push_back(workload.items[i * stride]);
  return sample;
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
  TAKT_ASSIGN_OR_RETURN(const Replay alone,
                        simulate(question, setup, sample_of(workload, 200, 1), 1));
  report::Judgement lenient = question.judgement;
  lenient.attainment -= 0.03;
  return !report::passes(alone.run, lenient);
}

std::optional<Settings> with_limits(Settings settings, int32_t tokens, int32_t sequences) {
  settings.max_num_batched_tokens = tokens;
  settings.max_num_seqs = std::min(sequences, tokens);
  if (tokens > settings.max_num_batched_tokens_ceiling.value_or(tokens) ||
      sequences > settings.max_num_seqs_ceiling.value_or(sequences)) {
    return std::nullopt;
  }
  return settings;
}

// Most candidates cost one run, since they fail just above the best rate so far.
Status try_limits(const Question& question, Search search, int32_t tokens, int32_t sequences,
                  Tuning& tuning) {
  const std::optional<Settings> settings = with_limits(tuning.best.settings, tokens, sequences);
  if (!settings) return {};
  Result<Setup> setup = make_setup(question, *settings, tuning.best.gpus);
  if (!setup.ok()) return {};  // its buffers do not fit
  search.first_rate =
      tuning.rate > 0 ? tuning.rate * (1 + (2 * kTolerance)) : search.first_rate / 64;
  TAKT_ASSIGN_OR_RETURN(const Workload workload,
                        workload::build_at_rate(search.spec, search.first_rate));
  // Requests that could never fit are left out of the attainment, which must not count as a gain.
  const auto is_too_long = [&](const workload::Item& item) {
    const int64_t length = int64_t{item.input_tokens} + item.output_tokens;
    return length <= tuning.best.replica.max_model_len &&
           (length > setup->replica.max_model_len ||
            (!settings->enable_chunked_prefill && item.input_tokens > tokens));
  };
  if (std::ranges::any_of(workload.items, is_too_long)) return {};
  TAKT_ASSIGN_OR_RETURN(const bool better, passes_on(question, *setup, workload, search.replicas));
  if (!better) return {};
  TAKT_ASSIGN_OR_RETURN(const FoundCapacity found, search_capacity(question, *setup, search));
  tuning.best = *std::move(setup);
  tuning.rate = found.capacity.rate;
  return {};
}

}  // namespace

Result<Setup> make_setup(const Question& question, const Settings& settings, int32_t gpus) {
  TAKT_ASSIGN_OR_RETURN(Replica replica, question.replica(settings, gpus));
  return Setup{.settings = settings, .gpus = gpus, .replica = std::move(replica)};
}

Result<Replay> simulate(const Question& question, const Setup& setup, const Workload& workload,
                        int32_t replicas) {
  const std::string what = std::to_string(workload.items.size()) + " requests on " +
                           std::to_string(replicas) + " x " + std::to_string(setup.gpus) + " " +
                           question.hardware.name;
  return replay(setup.replica, workload, replicas, [&](double share) {
    if (question.progress) question.progress(what, share);
  });
}

MeanLengths mean_lengths(const Workload& workload) {
  MeanLengths sum;
  for (const workload::Item& item : workload.items) {
    sum.input += item.input_tokens;
    sum.output += item.output_tokens;
  }
  const auto count = static_cast<double>(workload.items.size());
  return {sum.input / count, sum.output / count};
}

int64_t batch_cap(const Replica& replica, const MeanLengths& lengths) {
  const SchedulerConfig& pool = replica.engine.scheduler;
  return pool.num_blocks / static_cast<int64_t>(std::ceil(lengths.total() / pool.block_size));
}

Result<double> saturated_rate(const Question& question, const Setup& setup,
                              const Workload& workload) {
  Setup patient = setup;
  EngineConfig& engine = patient.replica.engine;
  engine.max_num_waiting_reqs = std::numeric_limits<int32_t>::max();
  engine.max_num_waiting_tokens = std::numeric_limits<int64_t>::max();
  engine.scheduler.max_queue_time = Duration::max();
  if (engine.scheduler.policy == SchedulingPolicy::kTargets) {
    engine.scheduler.policy = SchedulingPolicy::kFcfs;
  }
  // Enough batches that the last, thinning one counts for little.
  const int64_t batch = std::clamp<int64_t>(batch_cap(setup.replica, mean_lengths(workload)), 32,
                                            std::max(engine.scheduler.max_num_seqs, 32));
  const auto count = static_cast<size_t>(8 * batch);
  Workload sample = sample_of(workload, count, static_cast<int32_t>(2 * batch));
  for (size_t i = 0; sample.items.size() < count; ++i) {
    sample.items.push_back(workload::Item(sample.items[i]));
  }
  TAKT_ASSIGN_OR_RETURN(const Replay replay, simulate(question, patient, sample, 1));
  const report::Summary summary = report::summarise(replay.run, {});
  if (summary.count(report::Outcome::kSucceeded) == 0) {
    return invalid_argument("no request can be served: " + replay.run.records.front().error);
  }
  return static_cast<double>(summary.count(report::Outcome::kSucceeded)) / summary.seconds;
}

int32_t replicas_to_keep_up(const Setup& setup, const Workload& workload, double saturated) {
  double needed = workload.rate.value_or(0) / saturated;
  if (workload.concurrency > 0) {
    // Little's law: a full replica has `batch` users in service and the rest thinking.
    const int64_t batch = std::clamp<int64_t>(batch_cap(setup.replica, mean_lengths(workload)), 1,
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
  const report::CapacitySearch rates{.first_rate = search.first_rate,
                                     .least_rate = search.first_rate / 256,
                                     .most_rate = search.first_rate * 1e4,
                                     .tolerance = kTolerance};
  TAKT_ASSIGN_OR_RETURN(found.capacity,
                        report::find_capacity(rates, question.judgement, run_at, found.runs));
  for (size_t i = 0; i < found.runs.size(); ++i) {
    if (found.runs[i].headline) found.usage = usages[i];
  }
  return found;
}

Result<Tuning> tune(const Question& question, const Setup& setup, Search search) {
  TAKT_ASSIGN_OR_RETURN(const FoundCapacity before, search_capacity(question, setup, search));
  Tuning tuning{.best = setup, .rate_before = before.capacity.rate, .rate = before.capacity.rate};
  for (const int32_t tokens : {16384, 8192, 4096, 3072, 2048, 1536, 1280, 1024, 896, 768, 640,
                               512,   384,  256,  192,  128,  96,   64,   48,   32,  16}) {
    TAKT_RETURN_IF_ERROR(try_limits(question, search, tokens, setup.settings.max_num_seqs, tuning));
  }
  for (const int32_t sequences : {1024, 512, 384, 256, 192, 128, 96, 64, 48, 32, 16, 8, 4}) {
    const int32_t tokens = tuning.best.replica.engine.scheduler.max_num_batched_tokens;
    TAKT_RETURN_IF_ERROR(try_limits(question, search, tokens, sequences, tuning));
  }
  return tuning;
}

}  // namespace takt::plan
