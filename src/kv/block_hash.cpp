#include "takt/kv/block_hash.h"

#include <openssl/evp.h>

#include "takt/core/check.h"

namespace takt {

BlockHasher::BlockHasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  TAKT_CHECK(context_ != nullptr);
  TAKT_CHECK(EVP_DigestInit_ex2(context_.get(), EVP_sha256(), nullptr) == 1);
}

BlockHash BlockHasher::hash(const BlockHash& parent, std::span<const TokenId> tokens) {
  BlockHash result{};
  // A null type keeps the algorithm that the constructor looked up.
  TAKT_CHECK(EVP_DigestInit_ex2(context_.get(), nullptr, nullptr) == 1);
  TAKT_CHECK(EVP_DigestUpdate(context_.get(), parent.data(), parent.size()) == 1);
  TAKT_CHECK(EVP_DigestUpdate(context_.get(), tokens.data(), tokens.size_bytes()) == 1);
  TAKT_CHECK(EVP_DigestFinal_ex(context_.get(), result.data(), nullptr) == 1);
  return result;
}

}  // namespace takt
