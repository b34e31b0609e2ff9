#include "takt/transfer/importer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "takt/transfer/exporter.h"

namespace takt {
namespace {

constexpr std::chrono::seconds kCheckInterval{1};

Status silence() { return deadline_exceeded("nothing came from it in time (prefill-timeout)"); }

}  // namespace

// Turns a stream's calls into tasks. It may outlive the importer, whose tasks then do not run.
class Importer::Sink final : public BlockSink {
 public:
  using OnBatch = std::function<void(int32_t, std::string)>;
  using OnEnd = std::function<void(const Status&)>;

  Sink(std::shared_ptr<Timers> timers, OnBatch batch, OnEnd end)
      : timers_(std::move(timers)), batch_(std::move(batch)), end_(std::move(end)) {}

  void on_batch(int32_t first_block, std::string bytes) override {
    timers_->post([batch = batch_, first_block, bytes = std::move(bytes)]() mutable {
      batch(first_block, std::move(bytes));
    });
  }
  void on_end(const Status& status) override {
    timers_->post([end = end_, status] { end(status); });
  }

 private:
  std::shared_ptr<Timers> timers_;
  OnBatch batch_;
  OnEnd end_;
};

Importer::Importer(ImportConfig config, BlockTransfers& engine, std::shared_ptr<Timers> timers)
    : config_(std::move(config)),
      engine_(engine),
      timers_(std::move(timers)),
      chooser_(config_.servers.size()),
      servers_(config_.servers.size()) {
  for (size_t i = 0; i < servers_.size(); ++i) chooser_.set_usable(i, false);
  for (size_t i = 0; i < servers_.size(); ++i) timers_->post([this, i] { check_server(i); });
}

Importer::~Importer() {
  for (const Server& server : servers_) {
    if (server.check) server.check->cancel();
  }
  for (const auto& [ticket, fetch] : fetches_) {
    if (fetch.stream) fetch.stream->cancel();
    engine_.close_transfer(fetch.id);
  }
}

// A prompt that is scored needs the logits of every position.
bool Importer::wants(const Request& request) const {
  return !request.prompt_logprobs && std::ssize(request.prompt) >= config_.min_tokens &&
         std::ssize(request.prompt) > config_.format.block_size;
}

void Importer::begin(Ticket ticket, Request request, int32_t answers, std::string tenant,
                     Done done) {
  Fetch fetch{.request = std::move(request),
              .answers = answers,
              .tenant = std::move(tenant),
              .done = std::move(done)};
  timers_->post(
      [this, ticket, fetch = std::move(fetch)]() mutable { open(ticket, std::move(fetch)); });
}

void Importer::cancel(Ticket ticket) {
  timers_->post([this, ticket] { finish(ticket, TransferResult::kCancelled); });
}

Importer::Fetch* Importer::find(Ticket ticket) {
  const auto found = fetches_.find(ticket);
  return found == fetches_.end() ? nullptr : &found->second;
}

void Importer::open(Ticket ticket, Fetch fetch) {
  if (servers_in_use_ == 0) {
    fetch.done({.result = TransferResult::kNoServer});
    return;
  }
  const Result<TransferId> id =
      engine_.open_import({.tenant = fetch.request.tenant,
                           .prompt = fetch.request.prompt,
                           .min_tokens = config_.min_tokens,
                           .answers = fetch.answers,
                           .queued_at = timers_->now(),
                           .on_open = [this, ticket, timers = timers_](ImportRange range) {
                             timers->post([this, ticket, range] { order(ticket, range); });
                           }});
  if (!id.ok()) {
    const bool is_full = id.status().code() == StatusCode::kResourceExhausted;
    fetch.done({.result = is_full ? TransferResult::kNoRoom : TransferResult::kFailed});
    return;
  }
  fetch.id = *id;
  TAKT_CHECK(fetches_.emplace(ticket, std::move(fetch)).second);
}

void Importer::order(Ticket ticket, ImportRange range) {
  Fetch* fetch = find(ticket);
  if (fetch == nullptr) return;
  std::vector<TokenId>& prompt = fetch->request.prompt;
  const int64_t block_size = config_.format.block_size;
  if (range.blocks == 0) {
    const int64_t missing = std::ssize(prompt) - (range.first_block * block_size);
    const bool worth_it = missing >= config_.min_tokens && missing > block_size;
    finish(ticket, worth_it ? std::optional(TransferResult::kNoRoom) : std::nullopt);
    return;
  }
  fetch->range = range;
  fetch->server = chooser_.choose(range.blocks);
  if (!fetch->server) {
    finish(ticket, TransferResult::kNoServer);
    return;
  }
  prompt.resize(((range.first_block + range.blocks) * block_size) + 1);
  fetch->moved_at = timers_->now();
  fetch->stream = config_.servers[*fetch->server]->fetch(
      {.format = config_.format,
       .prompt = std::move(prompt),
       .first_block = range.first_block,
       .tenant = fetch->tenant,
       .tenant_weight = fetch->request.tenant_weight,
       .priority = fetch->request.priority},
      std::make_shared<Sink>(
          timers_,
          [this, ticket](int32_t first, std::string bytes) {
            receive(ticket, first, std::move(bytes));
          },
          [this, ticket](const Status& status) { on_end(ticket, status); }));
  watch(ticket);
}

void Importer::receive(Ticket ticket, int32_t first_block, std::string bytes) {
  Fetch* fetch = find(ticket);
  if (fetch == nullptr) return;
  const int64_t blocks = std::ssize(bytes) / config_.format.block_bytes;
  if (first_block != fetch->range.first_block + fetch->received || blocks == 0 ||
      blocks > fetch->range.blocks - fetch->received ||
      blocks * config_.format.block_bytes != std::ssize(bytes)) {
    fail(ticket, internal_error("it sent other blocks than were asked for"));
    return;
  }
  fetch->received += static_cast<int32_t>(blocks);
  fetch->moved_at = timers_->now();
  if (config_.link) fetch->moved_at = config_.link->carry(fetch->moved_at, blocks);
  timers_->post_at(fetch->moved_at, [this, ticket, bytes = std::move(bytes)]() mutable {
    write(ticket, std::move(bytes));
  });
}

void Importer::write(Ticket ticket, std::string bytes) {
  Fetch* fetch = find(ticket);
  if (fetch == nullptr) return;
  const auto blocks = static_cast<int32_t>(std::ssize(bytes) / config_.format.block_bytes);
  const Status taken = engine_.write_import(
      fetch->id, std::move(bytes), [this, ticket, timers = timers_](const Status& status) {
        timers->post([this, ticket, status] { on_written(ticket, status); });
      });
  if (!taken.ok()) {
    finish(ticket, TransferResult::kFailed);
    return;
  }
  fetch->written += blocks;
  chooser_.settle(*fetch->server, blocks);
  // The engine writes before it plans the request, so waiting for that would only cost a step.
  if (fetch->written == fetch->range.blocks) finish(ticket, TransferResult::kComplete);
}

void Importer::on_written(Ticket ticket, const Status& status) {
  Fetch* fetch = find(ticket);
  if (fetch == nullptr) return;
  if (!status.ok()) {
    const bool no_room = status.code() == StatusCode::kResourceExhausted;
    finish(ticket, no_room ? TransferResult::kNoRoom : TransferResult::kFailed);
    return;
  }
  fetch->moved_at = std::max(fetch->moved_at, timers_->now());
  fetch->stream->acknowledge();
}

void Importer::on_end(Ticket ticket, const Status& status) {
  const Fetch* fetch = find(ticket);
  if (fetch == nullptr || fetch->received == fetch->range.blocks) return;
  fail(ticket, status.ok() ? internal_error("it sent too few blocks") : status);
}

void Importer::watch(Ticket ticket) {
  const Fetch* fetch = find(ticket);
  if (fetch == nullptr) return;
  const TimePoint now = timers_->now();
  const TimePoint limit = fetch->moved_at + config_.timeout;
  if (now >= fetch->request.deadline) {
    finish(ticket, TransferResult::kCancelled);
  } else if (now >= limit) {
    fail(ticket, silence());
  } else {
    timers_->post_at(std::min(limit, fetch->request.deadline), [this, ticket] { watch(ticket); });
  }
}

// A server that refuses one prompt, or hangs up on it, may well take the next.
void Importer::fail(Ticket ticket, const Status& status) {
  const size_t server = *find(ticket)->server;
  const bool refused = status.code() == StatusCode::kResourceExhausted ||
                       status.code() == StatusCode::kInvalidArgument ||
                       status.code() == StatusCode::kCancelled;
  if (!refused && servers_[server].in_use) set_server(server, status);
  finish(ticket, refused ? TransferResult::kRefused : TransferResult::kFailed);
}

void Importer::finish(Ticket ticket, std::optional<TransferResult> result) {
  const auto node = fetches_.extract(ticket);
  if (node.empty()) return;
  const Fetch& fetch = node.mapped();
  if (fetch.server) chooser_.settle(*fetch.server, fetch.range.blocks - fetch.written);
  if (fetch.stream) fetch.stream->cancel();
  fetch.done({.id = fetch.id,
              .result = result,
              .tokens = int64_t{fetch.written} * config_.format.block_size});
}

void Importer::check_server(size_t index) {
  Server& server = servers_[index];
  const uint64_t check = ++server.checks;
  const auto ended = [this, index, check](const Status& status) {
    on_checked(index, check, status);
  };
  server.check = config_.servers[index]->fetch(
      {.format = config_.format},
      std::make_shared<Sink>(timers_, [](int32_t, const std::string&) {}, ended));
  timers_->post_at(timers_->now() + config_.timeout, [ended] { ended(silence()); });
}

void Importer::on_checked(size_t index, uint64_t check, const Status& status) {
  Server& server = servers_[index];
  if (check != server.checks || !server.check) return;
  std::exchange(server.check, nullptr)->cancel();
  set_server(index, status);
}

void Importer::set_server(size_t index, const Status& status) {
  Server& server = servers_[index];
  servers_in_use_ += (status.ok() ? 1 : 0) - (server.in_use ? 1 : 0);
  server.in_use = status.ok();
  chooser_.set_usable(index, status.ok());
  const bool is_news = !server.last || server.last->code() != status.code();
  if (is_news && config_.on_server) config_.on_server(index, status);
  server.last = status;
  if (status.ok()) return;
  timers_->post_at(timers_->now() + kCheckInterval, [this, index] { check_server(index); });
}

}  // namespace takt
