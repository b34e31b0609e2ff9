#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "takt/core/ids.h"

struct evp_md_ctx_st;

namespace takt {

// Names a full block by its tokens and every token before them. A collision would hand one client
// another's context, so the hash is cryptographic.
using BlockHash = std::array<uint8_t, 32>;

// The parent of a sequence's first block. Each tenant has its own, so no two share a prefix.
constexpr BlockHash root_hash(int32_t tenant) {
  BlockHash root{};
  for (size_t i = 0; i < sizeof tenant; ++i) root[i] = static_cast<uint8_t>(tenant >> (8 * i));
  return root;
}

// Keeps one OpenSSL context, because making one costs more than hashing a block.
class BlockHasher {
 public:
  BlockHasher();

  // SHA-256 of `parent` followed by `tokens`.
  BlockHash hash(const BlockHash& parent, std::span<const TokenId> tokens);

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace takt
