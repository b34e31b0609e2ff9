#include "advice.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "json_text.h"
#include "wording.h"

namespace takt {
namespace {

using wording::count;
using wording::number;
using wording::percent;
using wording::time;

// Above this share of the KV cache, more sequences mostly bring preemptions.
constexpr double kKvCacheFull = 0.8;

// A request log has no settings and no steps, so each sentence must hold without them.
class Adviser {
 public:
  Adviser(const Finding& finding, Target target, const Diagnosis& diagnosis,
          const Snapshot& snapshot)
      : finding_(finding),
        request_(*finding.wait.request),
        load_(finding.load),
        snapshot_(snapshot),
        usual_prompt_(diagnosis.usual_prompt()),
        is_gap_(target == Target::kItl),
        by_targets_(snapshot.scheduling_policy == "targets") {}

  Advice advise() const {
    switch (finding_.incident) {
      case Incident::kBurst:
        return {burst() + queue_depth(), is_gap_ ? shorten_steps() : absorb_burst()};
      case Incident::kLongPrompt:
        return {long_prompt(), is_gap_ ? shorten_steps() : pass_long_prompt()};
      case Incident::kOverload:
        return {rivals() + queue_depth(), add_capacity()};
      case Incident::kPrompts:
        if (finding_.held_by_budget()) return {rivals(), make_room()};
        return {rivals(), is_gap_ || finding_.rivals > 0 ? shorten_steps() : shrink_batch()};
      case Incident::kFullSteps:
        return {fmt::format(
                    "Decodes were {} of the tokens in those steps, and left prompts no room.{}{}",
                    percent(static_cast<double>(load_->decode_tokens) /
                            static_cast<double>(load_->all_tokens)),
                    batch_size(), queue_depth()),
                make_room()};
      case Incident::kKvShortage:
        return kv_shortage();
      case Incident::kFullBatch:
        return full_batch();
      case Incident::kOwnLongPrompt:
      case Incident::kOwnPrompt:
        return own_prompt();
      case Incident::kDecoding:
        return {"The gap was mostly the decoding step itself." + batch_size(), shrink_batch()};
      case Incident::kStall:
        return {
            "One step took far longer than this request's others, with no prompt or "
            "preemption to explain it." +
                batch_size(),
            "No setting of the scheduler bears on it. Look for a CPU quota, other work on the "
            "same cores or GPU, or swapping. On a CPU, keep threads within the cores that takt "
            "has to itself."};
      case Incident::kTransfer:
        return transfer();
      case Incident::kTokenizing:
        break;
    }
    return {
        fmt::format("Its {} took {} to reach the queue.",
                    request_.prompt_tokens > 0 ? count(request_.prompt_tokens, "token") : "prompt",
                    time(finding_.wait.parts[Cause::kTokenize])),
        "Give takt more CPU, or have clients send token ids. Lower max-request-bytes (needs a "
        "restart) to refuse the very large prompts that hold others up."};
  }

 private:
  std::optional<double> limit(std::string_view key) const {
    const auto found = snapshot_.limits.find(key);
    return found == snapshot_.limits.end() ? std::nullopt : std::optional(found->second);
  }

  // "max-num-seqs (now 4)"
  std::string setting(std::string_view key) const {
    const std::optional<double> value = limit(key);
    if (!value) return std::string(key);
    return fmt::format("{} (now {}{})", key, *value, key.ends_with("-time") ? "s" : "");
  }

  std::string itl_target() const {
    const std::optional<Duration> target = snapshot_.targets.max_gap;
    return target ? fmt::format("itl-target (now {})", time(*target)) : "itl-target (now unset)";
  }

  std::string queue_depth() const {
    if (!load_ || load_->waiting == 0) return "";
    return fmt::format(" The queue reached {}.", count(load_->waiting, "request"));
  }

  std::string batch_size() const {
    if (!load_) return "";
    return fmt::format(" The batch had {}.", count(load_->sequences, "sequence"));
  }

  std::string burst() const {
    const Burst& burst = *finding_.burst;
    return fmt::format(
        "At {}, {} with {} arrived within {}, against {:.1f} a second around that time.",
        wording::time_of_day(burst.arrivals.begin), count(burst.requests, "request"),
        count(burst.tokens, "prompt token"), time(burst.arrivals.end - burst.arrivals.begin),
        burst.rate_around);
  }

  std::string step_size() const {
    if (!load_ || load_->prefill_tokens == 0) return "";
    return fmt::format(" Steps held up to {} and took up to {}.",
                       count(load_->prefill_tokens, "prompt token"), time(load_->longest_step));
  }

  std::string long_prompt() const {
    const RequestRecord& culprit = *finding_.culprit;
    const std::string tenant = culprit.tenant.empty() || culprit.tenant == "default"
                                   ? ""
                                   : " of tenant " + json_quote(culprit.tenant);
    return fmt::format(
        "Request {}{} brought {} at {}; the usual prompt has {}.{}", json_quote(culprit.request_id),
        tenant, count(uncached_tokens(culprit), "uncached token"),
        wording::time_of_day(culprit.arrived_at), number(usual_prompt_), step_size());
  }

  std::string rivals() const {
    if (finding_.rivals == 0) return "The steps went to requests that were running." + batch_size();
    return fmt::format(
        "During the worst wait the engine computed {} of {}, which came in no burst.{}",
        count(finding_.rival_tokens, "prompt token"), count(finding_.rivals, "other request"),
        step_size());
  }

  std::string shorten_steps() const {
    if (limit("enable-chunked-prefill") == 0) {
      return "Set enable-chunked-prefill: true (live), so that no prompt has to fit in one step.";
    }
    if (by_targets_) {
      return fmt::format(
          "Lower {} or {}; both are live. Steps get shorter, and prompts take more "
          "of them, so long ones get their first token later.",
          itl_target(), setting("max-num-batched-tokens"));
    }
    return fmt::format(
        "Lower {}, or set scheduling-policy: targets and an itl-target, which sizes "
        "each step by time; all are live. Long prompts then get their first token "
        "later.",
        setting("max-num-batched-tokens"));
  }

  std::string lengthen_steps() const {
    return by_targets_
               ? fmt::format("raise {} and {}", itl_target(), setting("max-num-batched-tokens"))
               : fmt::format("raise {}", setting("max-num-batched-tokens"));
  }

  std::string make_room() const {
    return fmt::format(
        "To make room for prompts, {}, which is live and widens gaps. If they must not widen, add "
        "a replica.",
        lengthen_steps());
  }

  std::string absorb_burst() const {
    return fmt::format(
        "Spread the burst at its source, or add a replica for the peaks. To work it "
        "off sooner, {}, which widens gaps. To refuse instead of answering late, "
        "lower {}. These settings are live.",
        lengthen_steps(), setting("max-queue-time"));
  }

  std::string add_capacity() const {
    return fmt::format(
        "Add a replica: `takt plan` says how many the load needs. Until then, lower "
        "{} to refuse instead of answering late, or {}, which widens gaps. These "
        "settings are live.",
        setting("max-queue-time"), lengthen_steps());
  }

  std::string pass_long_prompt() const {
    if (by_targets_ && finding_.held_by_budget()) {
      return "Send long prompts with a higher priority number, or to a replica of their own. " +
             make_room();
    }
    if (by_targets_) {
      return fmt::format(
          "Lower {}, which is live, so that a new request waits less for the step "
          "under way. Or send long prompts with a higher priority number, or to a "
          "replica of their own.",
          setting("max-num-batched-tokens"));
    }
    return fmt::format(
        "Set scheduling-policy: targets, under which short prompts pass long ones, "
        "and lower {}; both are live. Long prompts then get their first token later.",
        setting("max-num-batched-tokens"));
  }

  std::string shrink_batch() const {
    return fmt::format(
        "If this is too slow, lower {}, which is live and makes requests queue "
        "instead. Otherwise it takes quantization or a faster device.",
        setting("max-num-seqs"));
  }

  Advice kv_shortage() const {
    std::string evidence = "The KV cache";
    if (snapshot_.kv_cache_tokens > 0)
      evidence += " of " + count(snapshot_.kv_cache_tokens, "token");
    evidence +=
        load_ ? fmt::format(" was up to {} full, with up to {} running.",
                            percent(load_->kv_cache_usage), count(load_->sequences, "sequence"))
              : " had no room.";
    const Account& account = request_.account;
    if (account.preemptions > 0) {
      evidence +=
          fmt::format(" The slowest request was preempted {}.", count(account.preemptions, "time"));
    }
    std::string remedy =
        "Raise kv-cache-memory-bytes (on a GPU, gpu-memory-utilization), or on a GPU set "
        "kv-cache-dtype: fp8; each needs a restart.";
    const int64_t each = int64_t{request_.prompt_tokens} + account.tokens;
    if (finding_.wait.parts[Cause::kPreempted] > Duration::zero() && each > 0 &&
        snapshot_.kv_cache_tokens >= each) {
      remedy += fmt::format(
          " Until then, lower {}, which is live, to the {} such requests that fit: "
          "the others then queue instead of stopping mid-answer.",
          setting("max-num-seqs"), number(snapshot_.kv_cache_tokens / each));
    }
    return {evidence + queue_depth(), remedy};
  }

  Advice full_batch() const {
    if (snapshot_.scheduling_policy == "static") {
      return {"The static policy admits nobody until the whole batch has ended." + queue_depth(),
              "Set scheduling-policy: targets, which is live."};
    }
    std::string evidence = "Every slot of the batch was taken.";
    if (load_) {
      evidence = fmt::format("The batch was full at {}, while KV cache usage peaked at {}.",
                             count(load_->sequences, "sequence"), percent(load_->kv_cache_usage));
    }
    evidence += queue_depth() + (finding_.burst ? " " + burst() : "");
    if (load_ && load_->kv_cache_usage > kKvCacheFull) {
      return {evidence,
              fmt::format("Add a replica, or raise {} together with kv-cache-memory-bytes "
                          "(needs a restart): the cache has no room for more sequences.",
                          setting("max-num-seqs"))};
    }
    return {evidence, fmt::format("Raise {}, which is live{}.{} A larger batch makes each step a "
                                  "little slower.",
                                  setting("max-num-seqs"), ceiling(), slots_needed())};
  }

  std::string ceiling() const {
    const std::optional<double> ceiling = limit("max-num-seqs-ceiling");
    return ceiling ? fmt::format(" up to max-num-seqs-ceiling ({})", *ceiling) : "";
  }

  std::string slots_needed() const {
    if (!load_ || load_->waiting == 0 || load_->kv_cache_usage <= 0) return "";
    const int64_t wanted = int64_t{load_->sequences} + load_->waiting;
    const int64_t fit = std::llround(load_->sequences * kKvCacheFull / load_->kv_cache_usage);
    return wanted <= fit ? fmt::format(" {} would have left nobody waiting.", number(wanted))
                         : fmt::format(" The KV cache has room for about {}.", number(fit));
  }

  Advice own_prompt() const {
    const std::string evidence =
        fmt::format("Request {} had {}, {} of them cached; the usual prompt has {} uncached.{}",
                    json_quote(request_.request_id), count(request_.prompt_tokens, "prompt token"),
                    number(request_.cached_tokens), number(usual_prompt_), step_size());
    const bool chunked = !load_ || load_->prefill_tokens < uncached_tokens(request_);
    const std::string larger_steps =
        chunked ? fmt::format(" To compute it in fewer steps, {}, which widens others' gaps.",
                              lengthen_steps())
                : " It ran in one step, so no setting of the scheduler would speed it up.";
    return {evidence,
            "Shorten the prompts, or put what they share first, where the prefix cache "
            "finds it." +
                larger_steps};
  }

  Advice transfer() const {
    return {fmt::format(
                "Request {} waited {} for a prefill server, which sent {} of its {}.",
                json_quote(request_.request_id), time(finding_.wait.parts[Cause::kTransfer]),
                number(request_.imported_tokens), count(request_.prompt_tokens, "prompt token")),
            "If nearly all were sent, add a prefill server or a faster link, or raise "
            "prefill-min-tokens. If not, this server's log says what failed, and a lower "
            "prefill-timeout gives up sooner. Both settings need a restart."};
  }

  const Finding& finding_;
  const RequestRecord& request_;
  const std::optional<EngineLoad>& load_;
  const Snapshot& snapshot_;
  int32_t usual_prompt_;
  bool is_gap_;
  bool by_targets_;
};

}  // namespace

std::string_view incident_name(Incident incident) {
  constexpr std::array<std::string_view, 13> kNames = {"a burst of requests",
                                                       "a long prompt",
                                                       "more load than the server can take",
                                                       "other requests' prompts",
                                                       "decodes filling every step",
                                                       "a KV cache shortage",
                                                       "a full batch (max-num-seqs)",
                                                       "a long prompt, the request's own",
                                                       "ordinary prefill",
                                                       "ordinary decoding",
                                                       "a stall",
                                                       "slow tokenizing",
                                                       "a wait for a prefill server"};
  return kNames.at(static_cast<size_t>(incident));
}

Advice advise(const Finding& finding, Target target, const Diagnosis& diagnosis,
              const Snapshot& snapshot) {
  return Adviser(finding, target, diagnosis, snapshot).advise();
}

}  // namespace takt
