#include "takt/plan/replay.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <queue>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "node.h"
#include "takt/transfer/exporter.h"
#include "takt/transfer/importer.h"

namespace takt::plan {
namespace {

using report::Outcome;
using report::Record;

constexpr TimePoint kEndOfTime = kStart + (100 * workload::kMaxSpan);

// What the servers of one replay have in common.
struct Setting {
  const Replica& replica;
  const workload::Workload& workload;
  const PrefillServers& prefill;
  Replay& out;
  std::function<void()> on_end;
};

// What one replica is dealt.
struct Share {
  std::vector<size_t> items;     // into the workload's
  std::vector<Duration> starts;  // of its users; empty in an open loop
};

// One replica with its clients.
class Server {
 public:
  Server(const Setting& setting, Share share, const std::shared_ptr<VirtualTime>& time,
         const std::vector<std::shared_ptr<BlockSource>>& prefill_servers)
      : setting_(setting),
        workload_(setting.workload),
        time_(*time),
        items_(std::move(share.items)),
        free_users_(std::greater<>(), std::move(share.starts)),
        node_(setting.replica, *time, setting.out.usage, [this](const Event& e) { on_event(e); }) {
    if (prefill_servers.empty()) return;
    const BlockFormat format = node_.format();
    const SimulatedLink link(setting.prefill.link_bytes_per_second,
                             setting.replica.kv_bytes_per_token * format.block_size);
    importer_.emplace(ImportConfig{.format = format,
                                   .servers = prefill_servers,
                                   .min_tokens = setting.prefill.min_tokens,
                                   .timeout = setting.prefill.timeout,
                                   .link = link},
                      node_.pipeline().transfers(), time);
  }

  Node& node() { return node_; }
  bool is_done() const { return ended_ == items_.size() && node_.next_due() == kNever; }

  TimePoint next_arrival() const {
    if (next_ == items_.size() || (is_closed() && free_users_.empty())) return kNever;
    const Duration due = is_closed() ? free_users_.top() : workload_.items[items_[next_]].due;
    return kStart + due + kTransit;
  }

  // Requests arrive during a step too, and meet the queue's limits as they stand at that moment.
  void arrive() {
    const TimePoint due = next_arrival() - kTransit;
    if (is_closed()) free_users_.pop();
    const size_t index = items_[next_++];
    const workload::Item& item = workload_.items[index];
    Record& record = record_of(index);
    record.group = item.group;
    record.due = due - kStart;
    record.prompt_tokens = item.input_tokens;
    record.asked_tokens = item.output_tokens;
    const Replica& replica = setting_.replica;
    if (int64_t{item.input_tokens} + item.output_tokens > replica.max_model_len) {
      fail(record,
           invalid_argument("the prompt and the output are over the context of " +
                            std::to_string(replica.max_model_len) + " tokens"),
           time_.now());
      return;
    }
    Request request{.id = index,
                    .prompt = workload::make_prompt(workload_, index, replica.vocabulary_size),
                    .max_tokens = item.output_tokens,
                    .arrived_at = due};
    if (importer_ && importer_->wants(request)) {
      import(request);
    } else {
      submit(std::move(request));
    }
  }

 private:
  bool is_closed() const { return workload_.concurrency > 0; }
  Record& record_of(RequestId id) { return setting_.out.run.records[id]; }

  void import(const Request& request) {
    importer_->begin(
        request.id, request, 1, "", [this, waiting = request](Imported imported) mutable {
          Usage& usage = setting_.out.usage;
          usage.transfers += imported.result ? 1 : 0;
          usage.fallbacks +=
              imported.result && imported.result != TransferResult::kComplete ? 1 : 0;
          record_of(waiting.id).transfer = time_.now() - (waiting.arrived_at + kTransit);
          waiting.import = imported.id;
          if (!submit(std::move(waiting))) node_.pipeline().transfers().close_transfer(imported.id);
        });
  }

  bool submit(Request request) {
    Record& record = record_of(request.id);
    request.queued_at = time_.now();
    std::vector<Request> requests;
    requests.push_back(std::move(request));
    const Status status = node_.pipeline().submit(std::move(requests));
    if (!status.ok()) fail(record, status, time_.now());
    return status.ok();
  }

  void fail(Record& record, const Status& status, TimePoint at) {
    record.error = status.message();
    end(record, report::outcome_of(status.code()), at);
  }

  void end(Record& record, Outcome outcome, TimePoint at) {
    record.outcome = outcome;
    record.ended = at - kStart;
    if (is_closed()) free_users_.push(record.ended + workload_.think_time);
    ++ended_;
    setting_.on_end();
  }

  void on_event(const Event& event) {
    Record& record = record_of(event.request);
    if (const auto* generated = std::get_if<Generated>(&event.what)) {
      record.add_tokens(event.at - kStart);
      if (generated->finish == FinishReason::kNone) return;
      record.finish_reason = "length";
      end(record, Outcome::kSucceeded, event.at);
    } else if (const auto* scheduled = std::get_if<Scheduled>(&event.what)) {
      record.cached_tokens = scheduled->cached_tokens - scheduled->imported_tokens;
      record.queue =
          event.at - (kStart + record.due + kTransit + record.transfer.value_or(Duration::zero()));
      record.gaps_ms.reserve(record.asked_tokens - 1);
    } else if (const auto* aborted = std::get_if<Aborted>(&event.what)) {
      fail(record, aborted->status, event.at);
    } else if (std::holds_alternative<Preempted>(event.what)) {
      ++setting_.out.usage.preemptions;
    }
  }

  const Setting& setting_;
  const workload::Workload& workload_;
  const VirtualTime& time_;
  std::vector<size_t> items_;
  size_t next_ = 0;  // into items_
  size_t ended_ = 0;
  // When each user who is not waiting for an answer will ask.
  std::priority_queue<Duration, std::vector<Duration>, std::greater<>> free_users_;
  Node node_;
  std::optional<Importer> importer_;
};

// Runs some replicas and the prefill servers on one clock. At one moment, requests arrive first,
// then transfers move, and then engines.
Status run_together(const Setting& setting, std::span<Share> shares) {
  const auto time = std::make_shared<VirtualTime>();
  std::deque<Node> prefill_nodes;
  std::vector<std::shared_ptr<BlockSource>> sources;
  std::vector<Node*> nodes;
  for (int32_t i = 0; i < setting.prefill.count; ++i) {
    Node& node = prefill_nodes.emplace_back(setting.replica, *time, setting.out.usage, nullptr);
    nodes.push_back(&node);
    sources.push_back(
        std::make_shared<Exporter>(ExportConfig{.format = node.format(),
                                                .vocabulary_size = setting.replica.vocabulary_size,
                                                .max_model_len = setting.replica.max_model_len,
                                                .lease = setting.prefill.timeout,
                                                .clock = [&time] { return time->now(); }},
                                   node.pipeline().transfers()));
  }
  std::deque<Server> servers;
  for (Share& share : shares) {
    nodes.push_back(&servers.emplace_back(setting, std::move(share), time, sources).node());
  }

  while (!std::ranges::all_of(servers, &Server::is_done)) {
    Server& server = *std::ranges::min_element(servers, {}, &Server::next_arrival);
    Node& node = **std::ranges::min_element(nodes, {}, &Node::next_due);
    const TimePoint arrival = server.next_arrival();
    const TimePoint next = std::min({arrival, time->next_due(), node.next_due()});
    if (next >= kEndOfTime) return invalid_argument("the run would last over a century");
    time->move_to(next);
    if (arrival <= time->now()) {
      server.arrive();
    } else if (time->next_due() <= time->now()) {
      time->run_next();
    } else {
      node.advance();
    }
  }
  setting.out.targets = servers.back().node().pipeline().stats().targets;
  return {};
}

}  // namespace

Result<Replay> replay(const Replica& replica, const workload::Workload& workload, int32_t replicas,
                      const std::function<void(double)>& progress, std::span<const Duration> starts,
                      const PrefillServers& prefill) {
  TAKT_CHECK(replicas > 0);
  const size_t count = workload.items.size();
  const int32_t users = workload.concurrency;
  std::vector<Share> shares(replicas);
  for (size_t i = 0; i < count; ++i)
    shares[(users > 0 ? i % users : i) % replicas].items.push_back(i);
  for (int32_t user = 0; user < users; ++user) {
    shares[user % replicas].starts.push_back(starts.empty() ? Duration::zero() : starts[user]);
  }
  std::erase_if(shares, [](const Share& share) { return share.items.empty(); });

  Replay out{.run = report::run_of(workload)};
  out.run.records.resize(count);
  size_t ended = 0;
  const auto on_end = [&] {
    if (++ended % 64 == 0 && progress) progress(static_cast<double>(ended) / count);
  };
  const Setting setting{
      .replica = replica, .workload = workload, .prefill = prefill, .out = out, .on_end = on_end};
  // Without prefill servers the replicas share nothing, so only one need be in memory at a time.
  const size_t together = prefill.count > 0 ? shares.size() : 1;
  for (size_t i = 0; i < shares.size(); i += together) {
    TAKT_RETURN_IF_ERROR(run_together(setting, std::span(shares).subspan(i, together)));
  }
  return out;
}

}  // namespace takt::plan
