#include "takt/observe/explain.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <span>

#include "advice.h"
#include "diagnosis.h"
#include "json_text.h"
#include "wording.h"

namespace takt {
namespace {

using wording::count;
using wording::number;
using wording::paragraph;
using wording::time;
using Requests = std::vector<const RequestRecord*>;

// With no target missed, the tail is the slowest 1%, and at least this many.
constexpr size_t kLeastTail = 5;
// Each diagnosis reads the whole record, so a longer tail is sampled evenly.
constexpr size_t kMaxDiagnosed = 400;
constexpr size_t kListed = 3;
constexpr Duration kLeastSilence = std::chrono::seconds(2);

std::string_view title(Target target) {
  return target == Target::kTtft ? "Time to first token" : "Worst gap between tokens";
}

// The parts of at least `least_share`, largest first.
std::string parts_table(const Parts& parts, double least_share) {
  std::array causes = kCauses;
  std::ranges::stable_sort(causes, std::greater(), [&](Cause cause) { return parts[cause]; });
  std::string table;
  for (const Cause cause : causes) {
    if (parts[cause] == Duration::zero()) break;
    const double share = to_seconds(parts[cause]) / to_seconds(parts.total());
    if (share < least_share) break;
    table += fmt::format("{:>14} {:>9}  {:<14}  {}\n", wording::percent(share), time(parts[cause]),
                         cause_name(cause), wording::meaning(cause));
  }
  return table;
}

bool has_waited(const Parts& parts) {
  return parts[Cause::kTransfer] + parts.queued() > Duration::zero();
}

Parts mean_parts(std::span<const Wait> waits) {
  Parts mean;
  for (const Wait& wait : waits) {
    for (const Cause cause : kCauses) mean[cause] += wait.parts[cause] / std::ssize(waits);
  }
  return mean;
}

std::string when(std::span<const Wait> waits) {
  const auto [first, last] = std::ranges::minmax(waits, {}, &Wait::end);
  const std::string from = wording::time_of_day(first.end);
  const std::string to = wording::time_of_day(last.end);
  return from == to ? "at " + from : fmt::format("from {} to {}", from, to);
}

class Explainer {
 public:
  explicit Explainer(const Snapshot& snapshot) : snapshot_(snapshot), diagnosis_(snapshot) {}

  std::string tails(const Requests& requests) const {
    std::string text = header(requests) + silence(requests) + failures(requests);
    for (const Target target : {Target::kTtft, Target::kItl}) {
      const std::vector<Wait> waits = waits_of(requests, target);
      if (!waits.empty()) text += "\n" + tail(waits, target);
    }
    return text;
  }

  std::string request(const RequestRecord& request) const {
    const Account& account = request.account;
    std::string text =
        fmt::format("Request {}: {} after {}\n", json_quote(request.request_id),
                    request.outcome ? request.state() : "still open", time(account.whole.total()));
    if (!request.error.empty()) text += paragraph("  Error:  ", json_quote(request.error));
    text += paragraph("  Facts:  ", facts(request)) + "  Time:\n" + parts_table(account.whole, 0);
    if (account.tokens > 0 || has_waited(account.first_token)) {
      text += "\n" + one_wait(first_token_wait(request), Target::kTtft);
    }
    if (account.worst_gap.total() > Duration::zero()) {
      text += "\n" + one_wait(worst_gap_wait(request), Target::kItl);
    }
    return text;
  }

 private:
  std::string header(const Requests& requests) const {
    std::map<std::string_view, int64_t> states;
    TimePoint first = kNever;
    int64_t late = 0;
    for (const RequestRecord* request : requests) {
      ++states[request->state()];
      first = std::min(first, request->arrived_at);
      late += request->outcome != Outcome::kInvalid && !request->misses.empty() ? 1 : 0;
    }
    std::string list;
    for (const Outcome outcome : kOutcomes) {
      const int64_t many = states[outcome_name(outcome)];
      if (many > 0) list += fmt::format(", {} {}", number(many), outcome_name(outcome));
    }
    if (states["open"] > 0) list += fmt::format(", {} still open", number(states["open"]));
    const std::string model = snapshot_.model_name.empty() ? "" : json_quote(snapshot_.model_name);
    return paragraph(
               "",
               fmt::format("{}{} in the {} up to {}: {}.{}", count(std::ssize(requests), "request"),
                           model.empty() ? "" : " to " + model, time(snapshot_.taken_at - first),
                           wording::date_and_time(snapshot_.taken_at), list.substr(2),
                           late > 0 ? fmt::format(" {} missed a target.", number(late)) : "")) +
           (snapshot_.simulated ? "The device is simulated, and so is every time below.\n" : "");
  }

  // An engine that has stopped leaves no step to blame.
  std::string silence(const Requests& requests) const {
    TimePoint since = kNever;
    for (const RequestRecord* request : requests) {
      if (request->outcome || request->prompt_tokens == 0) continue;
      const Parts& parts = request->account.whole;
      since =
          std::min(since, request->arrived_at + parts[Cause::kTokenize] + parts[Cause::kTransfer]);
    }
    if (since == kNever) return "";
    Duration usual = kLeastSilence;
    for (const StepRecord& step : snapshot_.steps) {
      usual = std::max(usual, 2 * (step.finished_at - step.started_at));
      since = std::max(since, step.finished_at);
    }
    if (snapshot_.taken_at - since <= usual) return "";
    return "\n" +
           paragraph("", fmt::format("No step has finished for {}, though requests are waiting. "
                                     "The step under way is far longer than any before it, or "
                                     "stuck; at step-timeout the server fails its liveness check.",
                                     time(snapshot_.taken_at - since)));
  }

  // Messages that differ only in their numbers are one kind, shown by its latest.
  static std::string failures(const Requests& requests) {
    std::map<std::string, Requests> kinds;
    for (const RequestRecord* request : requests) {
      if (request->error.empty() || request->outcome == Outcome::kCancelled) continue;
      std::string kind = request->error;
      std::erase_if(kind, [](char c) { return c >= '0' && c <= '9'; });
      kinds[kind].push_back(request);
    }
    std::vector<const Requests*> ranked;
    ranked.reserve(kinds.size());
    for (const auto& [kind, members] : kinds) ranked.push_back(&members);
    std::ranges::stable_sort(ranked, std::greater(), &Requests::size);
    std::string text = ranked.empty() ? "" : "\nNot served\n";
    for (const Requests* members : std::span(ranked).first(std::min(kListed, ranked.size()))) {
      const RequestRecord& latest = *members->back();
      text +=
          paragraph(fmt::format("{:>8}  ", number(std::ssize(*members))),
                    fmt::format("{}, last at {}: {}", latest.state(),
                                wording::time_of_day(latest.ended_at()), json_quote(latest.error)));
    }
    return text;
  }

  // Longest first. A wait that got no token is only a lower bound: it counts if that is already
  // above the median, so that quick refusals do not flatter the figures.
  static std::vector<Wait> waits_of(const Requests& requests, Target target) {
    std::vector<Wait> waits;
    std::vector<Wait> cut_short;
    for (const RequestRecord* request : requests) {
      const Wait wait =
          target == Target::kTtft ? first_token_wait(*request) : worst_gap_wait(*request);
      if (wait.length() == Duration::zero() || request->outcome == Outcome::kInvalid) continue;
      const bool never_queued = request->outcome && !has_waited(wait.parts);
      if (request->account.tokens > 0) {
        waits.push_back(wait);
      } else if (!never_queued || !request->misses.empty()) {
        cut_short.push_back(wait);
      }
    }
    std::ranges::stable_sort(waits, std::greater(), &Wait::length);
    const Duration median = waits.empty() ? Duration::zero() : waits[waits.size() / 2].length();
    for (const Wait& wait : cut_short) {
      if (wait.length() > median) waits.push_back(wait);
    }
    std::ranges::stable_sort(waits, std::greater(), &Wait::length);
    return waits;
  }

  std::string tail(std::span<const Wait> waits, Target target) const {
    const std::optional<Duration> limit = snapshot_.targets[target];
    std::string text = fmt::format(
        "{}: p50 {}, p99 {}, max {}{}\n", title(target), time(waits[waits.size() / 2].length()),
        time(waits[waits.size() / 100].length()), time(waits[0].length()),
        limit ? "; target " + time(*limit) : "");
    const size_t late = std::ranges::count_if(waits, [&](const Wait& wait) {
      return limit ? wait.length() > *limit : missed(wait, target);
    });
    const size_t size =
        late > 0 ? late : std::min(waits.size(), std::max(kLeastTail, waits.size() / 100));
    const std::span<const Wait> slow = waits.first(size);
    const std::vector<Group> groups = by_incident(slow);
    const bool healthy = limit && late == 0;
    text += verdict(groups[0].worst, target, healthy);
    text += paragraph("  Tail:   ",
                      fmt::format("The {} {}, {}, spent on average:", number(std::ssize(slow)),
                                  late > 0 ? "that missed the target" : "slowest", when(slow)));
    text += parts_table(mean_parts(slow), 0.01);
    return healthy ? text : text + other_incidents(groups) + slowest(slow);
  }

  static bool missed(const Wait& wait, Target target) {
    return std::ranges::find(wait.request->misses, target, &Miss::target) !=
           wait.request->misses.end();
  }

  // The waits of a tail that one incident explains.
  struct Group {
    Finding worst;
    Duration time{};
  };

  // Most time first. `slow` is longest first.
  std::vector<Group> by_incident(std::span<const Wait> slow) const {
    std::vector<Group> groups;
    const size_t stride = ((slow.size() - 1) / kMaxDiagnosed) + 1;
    for (size_t i = 0; i < slow.size(); i += stride) {
      const Finding finding = diagnosis_.of(slow[i]);
      auto group = std::ranges::find(groups, finding.incident,
                                     [](const Group& one) { return one.worst.incident; });
      if (group == groups.end()) group = groups.insert(group, {.worst = finding});
      group->time += slow[i].length();
    }
    std::ranges::stable_sort(groups, std::greater(), &Group::time);
    return groups;
  }

  std::string verdict(const Finding& finding, Target target, bool healthy) const {
    if (healthy) {
      return paragraph("  Cause:  ",
                       fmt::format("none: within the target. The longest wait came of {}.",
                                   incident_name(finding.incident)));
    }
    const Advice advice = advise(finding, target, diagnosis_, snapshot_);
    return paragraph("  Cause:  ", incident_name(finding.incident)) +
           paragraph("  Seen:   ", advice.evidence) + paragraph("  Do:     ", advice.remedy);
  }

  static std::string other_incidents(std::span<const Group> groups) {
    Duration all{};
    for (const Group& group : groups) all += group.time;
    std::string text;
    for (const Group& group : groups.subspan(1)) {
      const double share = to_seconds(group.time) / to_seconds(all);
      if (share < 0.1) break;
      text += paragraph("  Also:   ",
                        fmt::format("{}, for {} of the tail's time, as in request {}",
                                    incident_name(group.worst.incident), wording::percent(share),
                                    json_quote(group.worst.wait.request->request_id)));
    }
    return text;
  }

  static std::string slowest(std::span<const Wait> slow) {
    std::string text;
    for (const Wait& wait : slow.first(std::min(kListed, slow.size()))) {
      text += fmt::format("{:<10}{} ({}{})\n", text.empty() ? "  Worst:" : "",
                          json_quote(wait.request->request_id), time(wait.length()),
                          wait.request->outcome == Outcome::kSucceeded
                              ? ""
                              : fmt::format(", {}", wait.request->state()));
    }
    return text;
  }

  std::string facts(const RequestRecord& request) const {
    const Account& account = request.account;
    std::string text = fmt::format("Arrived {} with {} ({} cached) and got {}.",
                                   wording::date_and_time(request.arrived_at),
                                   count(request.prompt_tokens, "prompt token"),
                                   number(request.cached_tokens), count(account.tokens, "token"));
    if (request.imported_tokens > 0)
      text += fmt::format(" A prefill server sent {}.", count(request.imported_tokens, "token"));
    if (account.tpot) text += fmt::format(" Mean gap {}.", time(*account.tpot));
    if (request.answers > 1)
      text += fmt::format(" This is the slowest of its {} answers.", request.answers);
    if (account.preemptions > 0)
      text += fmt::format(" Preempted {}.", count(account.preemptions, "time"));
    text += fmt::format(" Tenant {}, priority {}.", json_quote(request.tenant), request.priority);
    for (const Miss& miss : request.misses)
      text += fmt::format(" Missed {}-target.", target_name(miss.target));
    if (!request.trace_id.empty()) text += fmt::format(" Trace {}.", json_quote(request.trace_id));
    return text + (snapshot_.simulated ? " The device is simulated." : "");
  }

  std::string one_wait(const Wait& wait, Target target) const {
    const std::optional<Duration> limit = snapshot_.targets[target];
    return fmt::format("{}: {}{}{}\n", title(target),
                       wait.request->account.tokens == 0 ? "over " : "", time(wait.length()),
                       limit ? "; target " + time(*limit) : "") +
           verdict(diagnosis_.of(wait), target, limit && wait.length() <= *limit) + "  Time:\n" +
           parts_table(wait.parts, 0.01);
  }

  const Snapshot& snapshot_;
  Diagnosis diagnosis_;
};

// Clients choose ids, so several requests may have one. Latest first.
Result<Requests> find_requests(const Snapshot& snapshot, std::string_view id) {
  for (const std::string_view prefix : {"", "cmpl-", "chatcmpl-"}) {
    if (!id.starts_with(prefix)) continue;
    Requests found;
    for (const auto& request : snapshot.requests) {
      if (request->request_id == id.substr(prefix.size())) found.push_back(request.get());
    }
    std::ranges::stable_sort(found, std::greater(), &RequestRecord::arrived_at);
    if (!found.empty()) return found;
  }
  return not_found(
      fmt::format("no request {} is among the {} recorded; an older one may be in "
                  "the request-log, which --log FILE reads",
                  json_quote(id), number(std::ssize(snapshot.requests))));
}

}  // namespace

std::string explain_tails(const Snapshot& snapshot, std::optional<Duration> last) {
  Requests requests;
  for (const auto& request : snapshot.requests) {
    if (!last || request->ended_at() >= snapshot.taken_at - *last)
      requests.push_back(request.get());
  }
  if (!requests.empty()) return Explainer(snapshot).tails(requests);
  return last ? fmt::format("No request in the last {}.\n", time(*last))
              : "No request is recorded.\n";
}

Result<std::string> explain_request(const Snapshot& snapshot, std::string_view id) {
  TAKT_ASSIGN_OR_RETURN(const Requests found, find_requests(snapshot, id));
  const Explainer explainer(snapshot);
  const size_t shown = std::min(kListed, found.size());
  std::string text;
  if (found.size() > 1) {
    text = fmt::format("{} have this id. The latest {} follow.\n",
                       count(std::ssize(found), "request"), shown);
  }
  for (size_t i = 0; i < shown; ++i)
    text += (text.empty() ? "" : "\n") + explainer.request(*found[i]);
  return text;
}

Result<Period> period_of_request(const Snapshot& snapshot, std::string_view id) {
  TAKT_ASSIGN_OR_RETURN(const Requests found, find_requests(snapshot, id));
  return Period{found[0]->arrived_at, found[0]->ended_at()};
}

}  // namespace takt
