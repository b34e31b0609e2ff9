#include "sections.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <string>
#include <utility>

namespace takt::plan {
namespace {

using report::format_number;
using report::Section;
using report::Value;
using report::value_of;

constexpr double kGigabyte = 1e9;
constexpr int32_t kLargestBatch = 1024;

double gigabytes(int64_t bytes) { return static_cast<double>(bytes) / kGigabyte; }

std::string sentence(std::string clause) {
  clause[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(clause[0])));
  return clause + ".";
}

std::string weight_format(const ModelShape& model) {
  if (model.int8_weights) return "int8";
  return model.fp8_weights ? "FP8" : "bf16";
}

// The least time of one decode step on each GPU, were the peak rates reached and overlapped.
struct Roofline {
  double weights = 0;
  double cache = 0;
  double compute = 0;

  double seconds() const { return std::max(weights + cache, compute); }
  std::string bound() const {
    if (compute > weights + cache) return "compute";
    return weights >= cache ? "reading weights" : "reading the KV cache";
  }
};

Roofline roofline(const Question& question, int32_t gpus, double batch, double context) {
  const ModelShape model = question.model.shard(gpus);
  const HardwareProfile& hardware = question.hardware;
  // Of the embedding table a step reads only a row for each token. FP8 doubles the rate of the
  // layers' products.
  const auto layers = static_cast<double>(model.layer_parameters());
  const auto head = static_cast<double>(model.head_parameters());
  const double bytes = (layers * model.layer_weight_bytes()) + (head * model.table_weight_bytes());
  const double as_bf16 = (layers / (model.fp8_weights ? 2 : 1)) + head;
  const double attention = 4 * context * static_cast<double>(model.query_width()) * model.layers;
  return {.weights = bytes / hardware.peak_bytes_per_second,
          .cache = batch * context * static_cast<double>(model.kv_bytes_per_token()) /
                   hardware.peak_bytes_per_second,
          .compute = batch * ((2 * as_bf16) + attention) / hardware.peak_flops};
}

std::optional<int64_t> least_gpus(const Question& question, const Settings& settings) {
  for (const int32_t gpus : parallel_sizes(question.hardware, question.model)) {
    if (question.replica(settings, gpus).ok()) return gpus;
  }
  return std::nullopt;
}

// How long a user allows for one request.
std::optional<double> window_seconds(const report::Judgement& targets, const MeanLengths& lengths) {
  if (targets.e2e) return to_seconds(*targets.e2e);
  const std::optional<Duration> gap = targets.tpot ? targets.tpot : targets.max_gap;
  if (!targets.ttft || !gap) return std::nullopt;
  return to_seconds(*targets.ttft) + ((lengths.output - 1) * to_seconds(*gap));
}

void explain_difference(const Question& question, const Fleet& fleet, double flat_out,
                        Section& section) {
  const report::Summary& summary = fleet.summary;
  const Usage& usage = fleet.usage;
  if (usage.prefill_seconds > 0 && usage.decode_seconds > 0) {
    const double ratio = (usage.decode_seconds / summary.output_tokens.mean) /
                         (usage.prefill_seconds / summary.prompt_tokens.mean);
    section.notes.push_back("The rule counts all tokens alike. Here an output token takes " +
                            format_number(ratio) +
                            " times as long as an input token, so a rate quoted for other lengths "
                            "does not carry over.");
  }
  const double each = summary.total_tokens_per_s.value_or(0) / static_cast<double>(fleet.gpus());
  if (question.judgement.has_targets()) {
    section.notes.push_back(
        "The rule assumes an even flow into GPUs that run flat out, with the queues and long steps "
        "that this takes. Requests come in bunches and prompts stall the answers beside them, so "
        "targets need headroom: each GPU here does " +
        format_number(each) + " tokens/s, " + format_number(100 * each / flat_out) +
        "% of its flat-out rate.");
  }
  if (question.spec.concurrency) {
    section.notes.push_back(
        "The simulated users ask again after their think time, however quick the answer was. They "
        "draw " +
        format_number(summary.total_tokens_per_s.value_or(0)) + " tokens/s.");
  }
  if (fleet.gpus_each > 1) {
    section.notes.push_back("GPUs come in whole replicas of " + std::to_string(fleet.gpus_each) +
                            ".");
  }
}

}  // namespace

Result<Section> fit_section(const Question& question, const Settings& settings, int32_t gpus,
                            const MeanLengths& lengths) {
  TAKT_ASSIGN_OR_RETURN(const MemoryPlan memory, question.memory(settings, gpus));
  const Result<Replica> replica = question.replica(settings, gpus);
  const Result<Replica> alone = question.replica(settings, 1);
  const ModelShape& model = question.model;
  const std::string& device = question.hardware.name;
  Section section{
      .title = "Fit",
      .facts = {
          {"hardware.name", "", device},
          {"hardware.evidence", "", question.hardware.evidence},
          {"fit.parameters", "", model.parameters()},
          {"", "Parameters", static_cast<double>(model.parameters()) / 1e9, "billion"},
          {"fit.weights_gb", "Weights in " + weight_format(model), gigabytes(model.weight_bytes()),
           "GB"},
          {"fit.usable_gb", "Usable memory of one " + device, gigabytes(memory.usable_bytes), "GB"},
          {"fit.fits_one_gpu", "Fits one " + device, alone.ok()},
          {"fit.least_gpus", alone.ok() ? "" : "Fewest that it fits",
           value_of(least_gpus(question, settings))},
          {"fit.gpus", gpus > 1 ? "GPUs in a replica" : "", int64_t{gpus}},
          {"fit.fits", "", replica.ok()},
          {"fit.kv_bytes_per_token", "KV cache for a token", model.kv_bytes_per_token(), "bytes"}}};
  if (!alone.ok()) section.notes.push_back(sentence(alone.status().message()));
  if (!replica.ok()) return section;
  const SchedulerConfig& pool = replica->engine.scheduler;
  section.facts.insert(
      section.facts.end(),
      {{"fit.kv_tokens", "KV cache of a replica", int64_t{pool.num_blocks} * pool.block_size,
        "tokens"},
       {"fit.max_model_len", "Context", int64_t{replica->max_model_len}, "tokens"},
       {"fit.max_batch", "Batch that the cache holds", batch_cap(*replica, lengths),
        "requests of " + format_number(std::round(lengths.total())) + " tokens"},
       {"fit.max_num_seqs", "max-num-seqs", int64_t{pool.max_num_seqs}}});
  return section;
}

Section roofline_section(const Question& question, int32_t gpus, const MeanLengths& lengths,
                         std::optional<int64_t> batch_cap) {
  const auto context = static_cast<int32_t>(lengths.input + (lengths.output / 2));
  const auto cost = make_step_cost(question.hardware, question.model, gpus);
  report::Table table{.key = "roofline.batches",
                      .columns = {{"batch", "Batch"},
                                  {"tokens_per_s", "Roofline tokens/s"},
                                  {"bound", "Bound by"},
                                  {"predicted_tokens_per_s", "Predicted tokens/s"},
                                  {"predicted_gap_ms", "Gap ms"},
                                  {"fits", "Cache holds it"}}};
  report::Series ideal{.name = "roofline", .style = report::Series::Style::kLine};
  report::Series predicted{.name = "predicted"};
  StepShape shape;
  for (int32_t batch = 1; batch <= kLargestBatch; batch *= 2) {
    while (shape.decodes < batch) shape.add(context, 1, 1);
    const Roofline limit = roofline(question, gpus, batch, context);
    const double seconds = to_seconds(cost->predict(shape));
    table.rows.push_back({int64_t{batch}, batch / limit.seconds(), limit.bound(), batch / seconds,
                          1e3 * seconds, batch <= batch_cap.value_or(0)});
    ideal.points.emplace_back(batch, batch / limit.seconds());
    predicted.points.emplace_back(batch, batch / seconds);
  }
  report::Chart chart{.title = "Decode roofline",
                      .x_label = "sequences in the batch",
                      .y_label = "output tokens/s",
                      .series = {std::move(ideal), std::move(predicted)},
                      .log_x = true,
                      .log_y = true};
  if (batch_cap > 0 && batch_cap <= kLargestBatch) {
    chart.rules.push_back({"KV cache full", static_cast<double>(*batch_cap), true});
  }
  return {.title = "Decode roofline",
          .facts = {{"roofline.one_gpu_tokens_per_s", "One stream on one " + question.hardware.name,
                     1 / roofline(question, 1, 1, 0).seconds(), "tokens/s at most"},
                    {"roofline.context", "Context in the table", int64_t{context}, "tokens"},
                    {"roofline.gpus", gpus > 1 ? "GPUs in the table" : "", int64_t{gpus}}},
          .tables = {std::move(table)},
          .charts = {std::move(chart)}};
}

Section rule_of_thumb_section(const Question& question, const workload::Workload& workload,
                              const MeanLengths& lengths, const Fleet* fleet) {
  const std::string tokens = "(" + format_number(std::round(lengths.input)) + " in + " +
                             format_number(std::round(lengths.output)) + " out)";
  Section section{.title = "Rule of thumb"};
  std::optional<double> requests = workload.rate;
  if (requests) *requests *= lengths.share;
  std::string formula = format_number(requests.value_or(0)) + "/s x " + tokens;
  if (workload.concurrency > 0) {
    std::optional<double> window = window_seconds(question.judgement, lengths);
    if (!window && fleet != nullptr && fleet->summary.e2e_ms.samples > 0) {
      window = fleet->summary.e2e_ms.mean / 1e3;
      section.notes.emplace_back("With no e2e-target, the window is the mean simulated answer.");
    }
    if (!window) return {};
    *window += to_seconds(workload.think_time);
    requests = workload.concurrency / *window;
    formula = format_number(workload.concurrency) + " users x " + tokens + " / " +
              format_number(*window) + " s";
  }
  if (!requests) return {};
  const double needed = *requests * lengths.total();
  section.facts.push_back({"rule_of_thumb.tokens_per_s", formula, needed, "tokens/s"});
  if (fleet == nullptr) return section;
  const double flat_out = fleet->saturated_rate * lengths.total() / fleet->gpus_each;
  section.facts.insert(section.facts.end(), {{"rule_of_thumb.tokens_per_s_per_gpu",
                                              "One GPU flat out, in and out", flat_out, "tokens/s"},
                                             {"rule_of_thumb.gpus", "GPUs by the rule",
                                              static_cast<int64_t>(std::ceil(needed / flat_out))},
                                             {"", "GPUs simulated", fleet->gpus()}});
  explain_difference(question, *fleet, flat_out, section);
  return section;
}

// The bill, idle time included, is shared out whole. The KV cache pays for the share of the memory
// that it holds, and prefill and decode divide the rest by their time in steps.
Section cost_section(const Question& question, const Fleet& fleet) {
  const report::Summary& summary = fleet.summary;
  const Usage& usage = fleet.usage;
  const auto served = static_cast<double>(summary.count(report::Outcome::kSucceeded));
  if (served == 0) return {};
  const double input = served * summary.prompt_tokens.mean / 1e6;
  const double output = served * summary.output_tokens.mean / 1e6;
  const double hours = static_cast<double>(fleet.gpus()) * summary.seconds / 3600;
  const double gpus_for_a_token =
      static_cast<double>(question.model.shard(fleet.gpus_each).kv_bytes_per_token()) *
      fleet.gpus_each / static_cast<double>(question.hardware.memory_bytes);
  const double held = usage.kv_token_seconds / 3600 / 1e6;
  const double memory = 1e6 * held * gpus_for_a_token;
  const double busy = usage.prefill_seconds + usage.decode_seconds;
  const double prefill = (hours - memory) * usage.prefill_seconds / busy;

  report::Table table{.key = "cost.parts",
                      .columns = {{"part", "Part"},
                                  {"share", "Share", true},
                                  {"per", "For a million"},
                                  {"gpu_hours", "GPU-hours"},
                                  {"price", "Price"}}};
  const auto priced = [&](double gpu_hours) {
    return question.gpu_price ? Value(gpu_hours * *question.gpu_price) : Value();
  };
  const auto add = [&](std::string part, double part_hours, double millions, std::string unit) {
    const double each = millions > 0 ? part_hours / millions : 0;
    table.rows.push_back(
        {std::move(part), part_hours / hours, std::move(unit), each, priced(each)});
  };
  add("prefill", prefill, input, "input tokens");
  add("decode", hours - memory - prefill, output, "output tokens");
  add("KV memory", memory, held, "tokens held an hour");
  add("all", hours, input + output, "tokens, in and out");
  Section section{
      .title = "Cost",
      .facts = {{"cost.per_hour", question.gpu_price ? "The fleet for an hour" : "",
                 priced(static_cast<double>(fleet.gpus()))},
                {"cost.per_million_tokens", "", priced(hours / (input + output))},
                {"cost.per_million_output_tokens",
                 question.gpu_price ? "All of it, for a million output tokens" : "",
                 priced(hours / output)},
                {"cost.busy", "Time in steps", busy / (fleet.servers() * summary.seconds), "%"},
                {"preemptions", "Preemptions", usage.preemptions}},
      .tables = {std::move(table)}};
  if (!question.gpu_price) section.notes.emplace_back("--gpu-price turns GPU-hours into money.");
  return section;
}

}  // namespace takt::plan
