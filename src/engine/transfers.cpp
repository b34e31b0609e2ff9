#include "takt/engine/transfers.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace takt {

Transfers::Transfers(const SchedulerConfig& config, Scheduler& scheduler, Inbox& inbox,
                     BlockStore* store)
    : block_size_(config.block_size),
      most_blocks_(static_cast<int32_t>(config.max_transfer_share * config.num_blocks)),
      scheduler_(scheduler),
      tables_(scheduler.tables()),
      inbox_(inbox),
      exports_(scheduler, store),
      imports_(tables_, store, config.block_size) {
  if (store == nullptr) closed_ = unavailable("this device cannot copy KV blocks");
  if (!config.enable_prefix_caching) closed_ = unavailable("enable-prefix-caching is off");
}

Result<TransferId> Transfers::open_export(Export exported) {
  Request& asked = exported.request;
  const int32_t blocks = transferable_blocks(std::ssize(asked.prompt), block_size_);
  if (exported.first_block < 0 || exported.first_block >= blocks) {
    return invalid_argument("first_block is " + std::to_string(exported.first_block) +
                            ", and the prompt has " + std::to_string(blocks) + " blocks to send");
  }
  asked.prompt.resize(static_cast<size_t>(blocks) * block_size_);
  const TransferId id = next_id_++;
  std::vector<Request> requests(1);
  requests[0] = {.id = Exports::kFirstRequest + id,
                 .prompt = asked.prompt,
                 .sampling = {.temperature = 0},
                 .priority = asked.priority,
                 .tenant = asked.tenant,
                 .tenant_weight = asked.tenant_weight,
                 .arrived_at = asked.arrived_at,
                 .queued_at = asked.queued_at,
                 .deadline = asked.deadline};
  // Under one lock, so that the engine never has the request without the command.
  const std::scoped_lock lock(mutex_);
  TAKT_RETURN_IF_ERROR(closed_);
  TAKT_RETURN_IF_ERROR(inbox_.submit(std::move(requests), asked.queued_at));
  commands_.emplace_back([this, id, blocks, exported = std::move(exported)](TimePoint) mutable {
    exports_.open(id, std::move(exported), blocks);
  });
  return id;
}

void Transfers::acknowledge(TransferId id) {
  static_cast<void>(post([this, id](TimePoint now) { exports_.acknowledge(id, now); }));
}

Result<TransferId> Transfers::open_import(Import import) {
  const TransferId id = next_id_++;
  TAKT_RETURN_IF_ERROR(
      inbox_.reserve(id, import.answers, std::ssize(import.prompt), import.queued_at));
  const Status posted = post([this, id, import = std::move(import)](TimePoint) {
    // As for a prompt that is admitted, each running sequence is left a block to grow into.
    import.on_open(imports_.open(id, import, most_blocks_, /*headroom=*/scheduler_.num_running()));
  });
  if (posted.ok()) return id;
  inbox_.give_up_place(id);
  return posted;
}

Status Transfers::write_import(TransferId id, std::string bytes,
                               std::function<void(const Status&)> done) {
  return post([this, id, bytes = std::move(bytes), done = std::move(done)](TimePoint) {
    done(imports_.write(id, bytes));
  });
}

void Transfers::close_transfer(TransferId id) {
  inbox_.give_up_place(id);
  static_cast<void>(post([this, id](TimePoint now) {
    inbox_.cancel(Exports::kFirstRequest + id);  // in case the scheduler does not have it yet
    exports_.end(id, cancelled("the transfer was cancelled"), now);
    imports_.end(id);
  }));
}

void Transfers::add_to(EngineStats& stats) const {
  stats.transfers = open_;
  stats.transfer_blocks = blocks_held_;
}

void Transfers::advance(TimePoint now) {
  run_commands(now);
  exports_.advance(now);
  while (tables_.num_lent() > most_blocks_ ||
         (tables_.num_lent() > 0 && scheduler_.lacks_blocks())) {
    give_way(now);
  }
  count();
}

// Behind the writes that were made before the request was submitted.
void Transfers::claim(RequestId request, TransferId import) {
  static_cast<void>(post([this, request, import](TimePoint) { imports_.claim(request, import); }));
}

void Transfers::filter(std::vector<Event>& events) {
  const auto is_export = [](const Event& event) { return event.request >= Exports::kFirstRequest; };
  for (Event& event : events) {
    if (is_export(event)) {
      exports_.on_event(event);
      inbox_.wake();  // its request may have gone, and its last blocks are still to be sent
    } else {
      imports_.on_event(event);
    }
  }
  std::erase_if(events, is_export);
  count();
}

void Transfers::give_way(TimePoint now) {
  TAKT_CHECK(exports_.give_way(resource_exhausted("the KV cache needs its blocks back"), now) ||
             imports_.give_way());
}

void Transfers::close(const Status& reason, TimePoint now) {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = reason;
  }
  while (imports_.give_way()) {  // first, so that nothing more is written
  }
  run_commands(now);
  exports_.end_all(reason, now);
  while (imports_.give_way()) {
  }
  count();
}

Status Transfers::post(Command command) {
  const std::scoped_lock lock(mutex_);
  TAKT_RETURN_IF_ERROR(closed_);
  commands_.push_back(std::move(command));
  inbox_.wake();
  return {};
}

void Transfers::run_commands(TimePoint now) {
  std::vector<Command> commands;
  {
    const std::scoped_lock lock(mutex_);
    commands.swap(commands_);
  }
  for (const Command& command : commands) command(now);
}

void Transfers::count() {
  open_.store(exports_.size() + imports_.size(), std::memory_order_relaxed);
  blocks_held_.store(tables_.num_lent(), std::memory_order_relaxed);
}

}  // namespace takt
