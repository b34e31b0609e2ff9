#include "takt/engine/imports.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <variant>

namespace takt {

ImportRange Imports::open(TransferId id, const Import& import, int32_t most_lent,
                          int32_t headroom) {
  const int32_t blocks = transferable_blocks(std::ssize(import.prompt), block_size_);
  Entry& entry = open_[id];
  entry.hashes = tables_.hash_prompt(import.tenant, import.prompt, blocks);
  for (const BlockHash& hash : entry.hashes) {
    const auto cached = tables_.lend_cached(hash);
    if (!cached) break;
    entry.blocks.push_back(*cached);
  }
  const int32_t first = entry.first = entry.next = static_cast<int32_t>(entry.blocks.size());
  const int32_t count = std::min(
      {blocks - first, most_lent - tables_.num_lent(), tables_.pool().num_free() - headroom});
  if (count <= 0 ||
      std::ssize(import.prompt) - (int64_t{first} * block_size_) < import.min_tokens) {
    end(id);
    return {.first_block = first};
  }
  for (int32_t i = 0; i < count; ++i) entry.blocks.push_back(tables_.lend_blank());
  return {.first_block = first, .blocks = count};
}

Status Imports::write(TransferId id, std::string_view bytes) {
  const auto found = open_.find(id);
  if (found == open_.end()) return resource_exhausted("the KV cache had no more room for it");
  Entry& entry = found->second;
  const int64_t count = std::ssize(bytes) / store_->block_bytes();
  const auto room = std::span(entry.blocks).subspan(entry.next);
  Status status;
  if (count == 0 || count > std::ssize(room) ||
      count * store_->block_bytes() != std::ssize(bytes)) {
    status = invalid_argument(std::to_string(bytes.size()) + " bytes are not 1 to " +
                              std::to_string(room.size()) + " whole blocks");
  } else {
    status = store_->write_blocks(room.first(count), std::as_bytes(std::span(bytes)));
  }
  if (!status.ok()) {
    end(id);
    return status;
  }
  for (const BlockId block : room.first(count)) {
    tables_.publish_lent(block, entry.hashes[entry.next++]);
  }
  return {};
}

void Imports::end(TransferId id) {
  const auto node = open_.extract(id);
  if (!node.empty()) tables_.take_back(node.mapped().blocks);
}

bool Imports::give_way() {
  if (open_.empty()) return false;
  end(open_.rbegin()->first);
  return true;
}

void Imports::claim(RequestId request, TransferId id) {
  const auto found = open_.find(id);
  if (found == open_.end()) return;
  Entry& entry = found->second;
  tables_.take_back(std::span(entry.blocks).subspan(entry.next));
  entry.blocks.resize(entry.next);
  claims_[request] = id;
  if (entry.blocks.empty()) end(id);
}

// A request's first event is Scheduled or Aborted.
void Imports::on_event(Event& event) {
  const auto claim = claims_.extract(event.request);
  if (claim.empty()) return;
  const auto found = open_.find(claim.mapped());
  if (found == open_.end()) return;
  if (auto* scheduled = std::get_if<Scheduled>(&event.what)) {
    const Entry& entry = found->second;
    scheduled->imported_tokens = std::clamp(scheduled->cached_tokens - (entry.first * block_size_),
                                            0, (entry.next - entry.first) * block_size_);
  }
  end(claim.mapped());
}

}  // namespace takt
