#include "takt/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>
#include <vector>

#include "search.h"
#include "sections.h"
#include "split.h"

namespace takt::plan {
namespace {

using report::Section;
using report::Value;
using report::value_of;
using workload::Workload;
using Policy = Settings::SchedulingPolicy;

constexpr int32_t kMaxGpus = 100'000;

// A GPU takes so many requests at once that bench's default run would end before its queue has
// settled. Simulated time is cheap.
workload::Spec with_enough_requests(const Question& question, std::optional<double> rate) {
  workload::Spec spec = question.spec;
  if (!spec.num_requests && !spec.trace && rate && question.hardware.is_gpu) {
    const double most = std::clamp<double>(20 * *rate, 50'000, workload::kMaxRequests);
    spec.num_requests = static_cast<int32_t>(std::clamp(120 * *rate, 1000.0, most));
  }
  return spec;
}

// Of the requests that the model itself could take.
workload::Item longest(const Workload& workload, int32_t context) {
  workload::Item most;
  for (const workload::Item& item : workload.items) {
    const int64_t length = int64_t{item.input_tokens} + item.output_tokens;
    if (length <= context && length > most.input_tokens + most.output_tokens) most = item;
  }
  return most;
}

std::string policy_name(Policy policy) {
  if (policy == Policy::kStatic) return "static";
  return policy == Policy::kFcfs ? "fcfs" : "targets";
}

class Planner {
 public:
  Planner(const Question& question, std::vector<Workload> workloads)
      : question_(question), workloads_(std::move(workloads)), report_(answer_.report) {}

  Result<Answer> run() {
    describe();
    TAKT_ASSIGN_OR_RETURN(const std::vector<Setup> setups, fitting_setups());
    if (setups.empty()) {
      TAKT_RETURN_IF_ERROR(report_no_fit());
      return std::move(answer_);
    }
    TAKT_RETURN_IF_ERROR(choose(setups));
    if (question_.tune) TAKT_RETURN_IF_ERROR(tune_limits());
    TAKT_RETURN_IF_ERROR(run_load());
    TAKT_RETURN_IF_ERROR(add_sections());
    return std::move(answer_);
  }

 private:
  const Workload& load() const { return workloads_.back(); }
  MeanLengths served_lengths() const { return mean_lengths(load(), &setup_.replica); }

  void describe() {
    const HardwareProfile& hardware = question_.hardware;
    report_.title = "takt plan: " + question_.settings.model + " on " + hardware.name;
    report_.simulated = true;
    report_.workload = report::describe(question_.spec);
    report_.judgement = question_.judgement;
    report_.warnings.push_back("Step times are " + hardware.evidence + ".");
    if (hardware.calibration && !hardware.is_calibrated_for(question_.model)) {
      report_.warnings.emplace_back(
          "The profile was calibrated on another model or number format, so its times are only "
          "scaled to this one. Calibrate again for a close answer.");
    }
  }

  // By rising size. One that would refuse the longest request is kept only as a last resort.
  Result<std::vector<Setup>> fitting_setups() const {
    std::vector<int32_t> sizes = parallel_sizes(question_.hardware, question_.model);
    if (const std::optional<int32_t> asked = question_.settings.tensor_parallel_size) {
      if (std::ranges::count(sizes, *asked) == 0) {
        std::string list;
        for (const int32_t size : sizes) list += (list.empty() ? "" : ", ") + std::to_string(size);
        return invalid_argument("tensor-parallel-size must be one of " + list +
                                " for this model on " + question_.hardware.name);
      }
      sizes = {*asked};
    } else {
      std::erase_if(sizes, [&](int32_t size) { return size > question_.gpus_per_node; });
    }
    const workload::Item item = longest(load(), question_.spec.max_context);
    std::vector<Setup> setups;
    for (const int32_t gpus : sizes) {
      Result<Setup> setup = make_setup(question_, question_.settings, gpus);
      if (setup.status().code() == StatusCode::kResourceExhausted) continue;
      TAKT_RETURN_IF_ERROR(setup.status());
      const bool takes_all = item.input_tokens + item.output_tokens <= setup->replica.max_model_len;
      if (!takes_all && !(gpus == sizes.back() && setups.empty())) continue;
      TAKT_ASSIGN_OR_RETURN(setup->saturated_rate, saturated_rate(question_, *setup, load()));
      setups.push_back(*std::move(setup));
      if (!question_.find_gpus) break;
    }
    return setups;
  }

  Status report_no_fit() {
    const int32_t gpus = question_.settings.tensor_parallel_size.value_or(1);
    const MeanLengths lengths = mean_lengths(load(), nullptr);
    TAKT_ASSIGN_OR_RETURN(Section fit, fit_section(question_, question_.settings, gpus, lengths));
    lead_with(std::move(fit));
    lead_with(roofline_section(question_, gpus, lengths, std::nullopt));
    lead_with(rule_of_thumb_section(question_, load(), lengths, nullptr));
    report_.warnings.emplace_back(
        question_.settings.tensor_parallel_size
            ? "Nothing was simulated: " +
                  question_.replica(question_.settings, gpus).status().message() + "."
            : "Nothing was simulated: the model does not fit one node.");
    return {};
  }

  void adopt(const Setup& setup) {
    setup_ = setup;
    fleet_.gpus_each = setup.gpus;
    fleet_.saturated_rate = setup.saturated_rate;
  }

  void add_enough(const Setup& setup, int32_t replicas, std::string verdict) {
    if (const double share = mean_lengths(load(), &setup.replica).share; share < 1) {
      verdict += ", for the " + report::format_number(std::floor(1000 * share) / 10) +
                 "% of requests that fit";
    }
    sizing_.rows.push_back({int64_t{setup.gpus}, int64_t{replicas}, int64_t{replicas} * setup.gpus,
                            std::move(verdict)});
  }

  Status choose(const std::vector<Setup>& setups) {
    fleet_.replicas = question_.replicas;
    fleet_.prefill_replicas = question_.prefill_replicas;
    adopt(setups.front());
    if (!question_.find_gpus) return {};

    sizing_ = {.key = "sizing.options",
               .columns = {{"tensor_parallel_size", "GPUs in a replica"},
                           {"replicas", "Replicas"},
                           {"gpus", "GPUs"},
                           {"verdict", "Verdict"}}};
    const Setup* best = nullptr;
    for (const Setup& setup : setups) {
      const int32_t limit = best == nullptr ? kMaxGpus : (best->gpus * fleet_.replicas) - 1;
      TAKT_ASSIGN_OR_RETURN(const int32_t replicas, count_replicas(setup, limit / setup.gpus));
      if (replicas > 0) {
        add_enough(setup, replicas, "enough");
        best = &setup;
        fleet_.replicas = replicas;
      } else {
        sizing_.rows.push_back(
            {int64_t{setup.gpus}, Value(), Value(),
             std::string(best == nullptr ? "no number is enough" : "saves none")});
      }
    }
    is_enough_ = best != nullptr;
    if (is_enough_) {
      adopt(*best);
    } else {
      fleet_.replicas = replicas_to_keep_up(setup_, load());
    }
    return {};
  }

  // 0 if `most` are too few.
  Result<int32_t> count_replicas(const Setup& setup, int32_t most) const {
    if (most == 0) return 0;
    const int32_t enough = replicas_to_keep_up(setup, load());
    if (question_.judgement.has_targets()) {
      return replicas_to_pass(question_, setup, load(), enough, most);
    }
    return enough <= most ? enough : 0;
  }

  // A fleet that was sized here is judged by one replica's capacity.
  Search capacity_search() const {
    const int32_t replicas = question_.find_gpus ? 1 : question_.replicas;
    const double saturated = fleet_.saturated_rate * (replicas + fleet_.prefill_replicas);
    const bool is_as_bench =
        question_.spec.num_requests || question_.spec.trace || !question_.hardware.is_gpu;
    return {.spec = with_enough_requests(question_, saturated),
            .replicas = replicas,
            .first_rate = saturated / 2,
            .sustained = !is_as_bench};
  }

  Status tune_limits() {
    TAKT_ASSIGN_OR_RETURN(Tuning tuning, tune(question_, setup_, capacity_search()));
    // More capacity in an open loop need not mean fewer GPUs for this very load.
    if (question_.find_gpus && tuning.best.settings != setup_.settings) {
      const int32_t most = is_enough_ ? fleet_.replicas : kMaxGpus / setup_.gpus;
      TAKT_ASSIGN_OR_RETURN(const int32_t replicas, count_replicas(tuning.best, most));
      if (replicas > 0) {
        add_enough(tuning.best, replicas, "enough once tuned");
        fleet_.replicas = replicas;
        is_enough_ = true;
      } else {
        tuning = {.best = setup_, .rate_before = tuning.rate_before, .rate = tuning.rate_before};
      }
    }
    adopt(tuning.best);
    const SchedulerConfig& limits = setup_.replica.engine.scheduler;
    answer_.tuned = setup_.settings;
    answer_.tuned->tensor_parallel_size = setup_.gpus;
    answer_.tuned->max_num_batched_tokens = limits.max_num_batched_tokens;
    tuned_ = {.title = "Tuned limits",
              .facts = {{"tuned.scheduling_policy", "scheduling-policy",
                         policy_name(setup_.settings.scheduling_policy)},
                        {"tuned.max_num_batched_tokens", "max-num-batched-tokens",
                         int64_t{limits.max_num_batched_tokens}},
                        {"tuned.max_num_seqs", "max-num-seqs", int64_t{limits.max_num_seqs}},
                        {"tuned.capacity_before_rps", "Capacity before", tuning.rate_before,
                         "requests/s"},
                        {"tuned.capacity_rps", "Capacity after", tuning.rate, "requests/s"}},
              .notes = {"The rest of this report is with these limits."}};
    return {};
  }

  Status run_load() {
    const bool is_series = workloads_.size() > 1;
    const bool has_load = question_.find_gpus || !question_.find_capacity;
    for (size_t i = 0; has_load && i < workloads_.size(); ++i) {
      TAKT_ASSIGN_OR_RETURN(Replay replay,
                            simulate(question_, setup_, workloads_[i], fleet_.replicas));
      fleet_.usage = replay.usage;
      fleet_.summary = report::summarise(replay.run, question_.judgement);
      report_.runs.push_back(std::move(replay.run));
    }
    const bool is_cheap = !question_.spec.trace && !is_series && question_.judgement.has_targets();
    if (!question_.find_capacity && !is_cheap) return {};

    const Search search = capacity_search();
    TAKT_ASSIGN_OR_RETURN(FoundCapacity found, search_capacity(question_, setup_, search));
    report_.capacity = found.capacity;
    const double saturated = fleet_.saturated_rate * (search.replicas + fleet_.prefill_replicas);
    if (!search.sustained && found.capacity.rate * served_lengths().share > saturated) {
      report_.warnings.push_back("The capacity is above the flat-out rate of " +
                                 report::format_number(saturated) +
                                 "/s, so it would not last: raise --num-requests.");
    }
    for (report::Run& run : found.runs) {
      if (run.headline && !has_load) {
        TAKT_ASSIGN_OR_RETURN(workloads_.back(), workload::build_at_rate(search.spec, *run.rate));
        fleet_.usage = found.usage;
        fleet_.summary = report::summarise(run, question_.judgement);
      }
      run.headline = run.headline && !has_load;
      report_.runs.push_back(std::move(run));
    }
    return {};
  }

  Status add_sections() {
    const MeanLengths lengths = served_lengths();
    TAKT_ASSIGN_OR_RETURN(Section fit,
                          fit_section(question_, setup_.settings, setup_.gpus, lengths));
    lead_with(std::move(fit));
    lead_with(
        roofline_section(question_, setup_.gpus, lengths, batch_cap(setup_.replica, lengths)));
    lead_with(std::move(tuned_));
    lead_with(fleet_section());
    if (workloads_.size() > 1) return {};
    if (question_.find_gpus) {
      lead_with(rule_of_thumb_section(question_, load(), lengths, is_enough_ ? &fleet_ : nullptr));
    }
    if (Section cost = cost_section(question_, fleet_); !cost.facts.empty()) {
      report_.sections.push_back(std::move(cost));
    }
    if (!question_.compare) return {};
    report_.sections.push_back(compare_batching());
    TAKT_ASSIGN_OR_RETURN(Section split, compare_splits(question_, setup_, load(), fleet_));
    if (!split.facts.empty()) report_.sections.push_back(std::move(split));
    return {};
  }

  Section fleet_section() {
    report_.gpus_in_runs = fleet_.gpus();
    report_.tensor_parallel_size = setup_.gpus;
    if (setup_.gpus > 1) {
      report_.warnings.push_back("A replica here has " + std::to_string(setup_.gpus) +
                                 " GPUs. takt's tensor parallelism has run on emulated GPUs only.");
    }
    if (is_enough_) {
      const int32_t on_a_node = std::max(question_.gpus_per_node / setup_.gpus, 1);
      report_.gpus = fleet_.gpus();
      report_.replicas = fleet_.replicas;
      report_.nodes = (fleet_.servers() + on_a_node - 1) / on_a_node;
    } else {
      report_.warnings.push_back("No number of GPUs meets these targets. The figures are for " +
                                 std::to_string(fleet_.gpus()) +
                                 ", enough to keep up with the load.");
    }
    Section section{
        .title = question_.find_gpus ? "GPUs needed" : "Throughput",
        .facts = {{"saturated_rps", "One replica flat out", fleet_.saturated_rate, "requests/s"},
                  {"saturated_output_tokens_per_s", "Its output",
                   fleet_.saturated_rate * served_lengths().output, "tokens/s"}}};
    if (fleet_.prefill_replicas > 0) {
      section.facts.insert(
          section.facts.end(),
          {{"prefill_replicas", "Prefill servers", int64_t{fleet_.prefill_replicas}},
           {"transfers", "Prompts long enough for them", fleet_.usage.transfers},
           {"transfer_fallbacks", "Of those, not sent in full", fleet_.usage.fallbacks}});
    }
    if (!question_.find_gpus) return section;
    section.facts.insert(
        section.facts.begin(),
        {{"", "GPUs", value_of(report_.gpus)},
         {"", "Replicas", value_of(report_.replicas)},
         {"", "Nodes of " + std::to_string(question_.gpus_per_node), value_of(report_.nodes)}});
    section.tables.push_back(std::move(sizing_));
    section.notes.emplace_back(
        question_.judgement.has_targets()
            ? "Latencies below are of the whole fleet; a capacity is of one replica."
            : "With no target set, these only keep up with the load, at any latency.");
    if (load().rate && report_.capacity && report_.capacity->rate > 0 && is_enough_) {
      section.facts.push_back(
          {"sizing.replicas_if_balanced_at_random", "Replicas if balanced at random",
           std::max<int64_t>(fleet_.replicas,
                             std::llround(std::ceil(*load().rate / report_.capacity->rate)))});
      section.notes.emplace_back(
          "The table assumes round robin, which evens out each replica's arrivals.");
    }
    return section;
  }

  // Without chunks, a step must hold the longest prompt beside the decodes.
  Settings batching(Policy policy, bool chunked) const {
    Settings settings = setup_.settings;
    settings.scheduling_policy = policy;
    settings.enable_chunked_prefill = chunked;
    if (settings == setup_.settings) return settings;
    int32_t budget = setup_.replica.engine.scheduler.max_num_batched_tokens;
    for (const workload::Item& item : load().items) {
      if (chunked || item.input_tokens > setup_.replica.max_model_len) continue;
      budget = std::max(budget, item.input_tokens + settings.max_num_seqs);
    }
    settings.max_num_batched_tokens = budget;
    if (settings.max_num_batched_tokens_ceiling.value_or(budget) < budget) {
      settings.max_num_batched_tokens_ceiling = budget;
    }
    return settings;
  }

  // For any thread.
  Result<std::vector<Value>> batching_row(const std::string& name, const Settings& settings) const {
    TAKT_ASSIGN_OR_RETURN(Setup setup, make_setup(question_, settings, setup_.gpus));
    setup.saturated_rate = setup_.saturated_rate;  // so that users start at the same moments
    report::Summary summary = fleet_.summary;
    const bool is_own = settings == setup_.settings;
    if (!is_own) {
      TAKT_ASSIGN_OR_RETURN(const Replay replay,
                            simulate(question_, setup, load(), fleet_.replicas));
      summary = report::summarise(replay.run, question_.judgement);
    }
    using report::Distribution;
    std::vector<Value> row = {name,
                              int64_t{setup.replica.engine.scheduler.max_num_batched_tokens},
                              percentile(summary.ttft_ms, &Distribution::p50),
                              percentile(summary.ttft_ms, &Distribution::p99),
                              percentile(summary.tpot_ms, &Distribution::p50),
                              percentile(summary.max_gap_ms, &Distribution::p99),
                              value_of(summary.output_tokens_per_s),
                              value_of(summary.attainment)};
    if (!question_.compare_capacity) return row;
    if (is_own && report_.capacity) {
      row.emplace_back(report_.capacity->rate);
      return row;
    }
    TAKT_ASSIGN_OR_RETURN(setup.saturated_rate, saturated_rate(question_, setup, load()));
    TAKT_ASSIGN_OR_RETURN(const FoundCapacity found,
                          search_capacity(question_, setup, capacity_search()));
    row.emplace_back(found.capacity.rate);
    return row;
  }

  Section compare_batching() {
    report::Table table{.key = "batching",
                        .columns = {{"name", "Batching"},
                                    {"max_num_batched_tokens", "Budget"},
                                    {"ttft_p50_ms", "TTFT p50"},
                                    {"ttft_p99_ms", "TTFT p99"},
                                    {"tpot_p50_ms", "TPOT p50"},
                                    {"max_gap_p99_ms", "Worst gap p99"},
                                    {"output_tokens_per_s", "Tokens/s"},
                                    {"attainment", "Attainment", true}}};
    if (question_.compare_capacity) table.columns.push_back({"capacity_rps", "Capacity"});
    std::vector<std::pair<std::string, std::future<Result<std::vector<Value>>>>> rows;
    const auto start = [&](const std::string& name, Policy policy, bool chunked) {
      rows.emplace_back(name, std::async(std::launch::async, &Planner::batching_row, this, name,
                                         batching(policy, chunked)));
    };
    start("static", Policy::kStatic, false);
    start("continuous", Policy::kFcfs, false);
    start("chunked", Policy::kFcfs, true);
    start("targets", Policy::kTargets, true);
    for (auto& [name, future] : rows) {
      if (const auto row = future.get(); row.ok()) {
        table.rows.push_back(*row);
      } else {
        report_.warnings.push_back("Not compared with " + name + ": " + row.status().message());
      }
    }
    return Section{.title = "Ways of batching, on the same load and GPUs",
                   .tables = {std::move(table)},
                   .notes = {"Times are in ms. The budget is max-num-batched-tokens."}};
  }

  void lead_with(Section section) {
    if (!section.facts.empty()) report_.leading_sections.push_back(std::move(section));
  }

  const Question& question_;
  std::vector<Workload> workloads_;
  Answer answer_;
  report::Report& report_;
  Setup setup_;
  Fleet fleet_;
  bool is_enough_ = true;
  report::Table sizing_;
  Section tuned_;
};

}  // namespace

Result<Answer> answer(const Question& question) {
  TAKT_ASSIGN_OR_RETURN(std::vector<Workload> workloads,
                        workload::build(with_enough_requests(question, question.spec.rate)));
  return Planner(question, std::move(workloads)).run();
}

}  // namespace takt::plan
