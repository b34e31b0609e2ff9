#include "takt/engine/exports.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <utility>
#include <variant>

namespace takt {
namespace {

constexpr int64_t kMaxUnacknowledgedBytes = int64_t{4} << 30;  // of the host's memory, in all

}  // namespace

void Exports::open(TransferId id, Export exported, int32_t blocks) {
  Entry& entry = open_[id];
  const std::vector<TokenId> prompt = std::move(exported.request.prompt);
  entry.hashes = scheduler_.tables().hash_prompt(exported.request.tenant, prompt, blocks);
  entry.next = exported.first_block;
  entry.exported = std::move(exported);
}

void Exports::acknowledge(TransferId id, TimePoint now) {
  const auto found = open_.find(id);
  if (found == open_.end() || found->second.batches.empty()) return;
  Entry& entry = found->second;
  entry.unacknowledged -= entry.batches.front();
  unacknowledged_ -= entry.batches.front();
  entry.batches.pop_front();
  entry.expiry = entry.batches.empty() ? kNever : now + entry.exported.lease;
  if (entry.batches.empty() && entry.next == std::ssize(entry.hashes)) end(id, {}, now);
}

void Exports::end(TransferId id, const Status& status, TimePoint now) {
  const auto node = open_.extract(id);
  if (node.empty()) return;
  const Entry& entry = node.mapped();
  scheduler_.tables().take_back(entry.leased);
  unacknowledged_ -= entry.unacknowledged;
  scheduler_.abort(kFirstRequest + id, cancelled("its export has ended"), now);
  entry.exported.on_end(status);
}

void Exports::end_all(const Status& status, TimePoint now) {
  while (!open_.empty()) end(open_.begin()->first, status, now);
}

bool Exports::give_way(const Status& status, TimePoint now) {
  const auto most = std::ranges::max_element(
      open_, {}, [](const auto& entry) { return entry.second.leased.size(); });
  if (most == open_.end() || most->second.leased.empty()) return false;
  end(most->first, status, now);
  return true;
}

void Exports::advance(TimePoint now) {
  for (auto next = open_.begin(); next != open_.end();) {
    auto& [id, entry] = *next++;
    while (entry.found() < entry.hashes.size()) {
      const auto block = scheduler_.tables().lend_cached(entry.hashes[entry.found()]);
      if (!block) break;
      entry.leased.push_back(*block);
    }
    Status status = entry.found() < entry.hashes.size() ? entry.request_ended : Status();
    if (entry.expiry <= now) {
      status = deadline_exceeded("the blocks were not taken in time (prefill-timeout)");
    }
    if (status.ok()) status = send(entry, now);
    if (!status.ok()) end(id, status, now);
  }
}

void Exports::on_event(const Event& event) {
  const auto found = open_.find(event.request - kFirstRequest);
  if (found == open_.end()) return;
  Status& ended = found->second.request_ended;
  if (const auto* aborted = std::get_if<Aborted>(&event.what)) {
    // A fault of the back end ends exports first, so this one is the prompt's own.
    const bool own_fault = aborted->status.code() == StatusCode::kInternal;
    ended = own_fault ? invalid_argument(aborted->status.message()) : aborted->status;
  } else if (std::holds_alternative<Released>(event.what) && ended.ok()) {
    ended = internal_error("the prompt's blocks did not reach the prefix cache");
  }
}

TimePoint Exports::next_expiry() const {
  TimePoint first = kNever;
  for (const auto& [id, entry] : open_) first = std::min(first, entry.expiry);
  return first;
}

Status Exports::send(Entry& entry, TimePoint now) {
  const int64_t block_bytes = store_->block_bytes();
  const int64_t batch_bytes = std::min(kMaxBatchBytes, entry.exported.window_bytes);
  while (!entry.leased.empty() && entry.unacknowledged < entry.exported.window_bytes &&
         unacknowledged_ < kMaxUnacknowledgedBytes) {
    const int64_t count =
        std::clamp<int64_t>(batch_bytes / block_bytes, 1, std::ssize(entry.leased));
    const auto blocks = std::span(entry.leased).first(count);
    std::string bytes(count * block_bytes, '\0');
    TAKT_RETURN_IF_ERROR(store_->read_blocks(blocks, std::as_writable_bytes(std::span(bytes))));
    scheduler_.tables().take_back(blocks);
    entry.leased.erase(entry.leased.begin(), entry.leased.begin() + count);
    if (entry.batches.empty()) entry.expiry = now + entry.exported.lease;
    entry.batches.push_back(std::ssize(bytes));
    entry.unacknowledged += std::ssize(bytes);
    unacknowledged_ += std::ssize(bytes);
    entry.exported.on_batch(entry.next, std::move(bytes));
    entry.next += static_cast<int32_t>(count);
  }
  return {};
}

}  // namespace takt
