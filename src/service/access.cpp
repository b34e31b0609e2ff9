#include "takt/service/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <array>
#include <utility>
#include <vector>

#include "takt/config/access.h"
#include "takt/config/values.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

// Digests have one length, so comparing them does not give away a key's.
Digest digest_of(std::string_view key) {
  Digest digest{};
  TAKT_CHECK(SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(),
                    digest.data()) != nullptr);
  return digest;
}

bool same(const Digest& a, const Digest& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

Result<Digest> read_bearer(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (config::lower_case(authorization.substr(0, kScheme.size())) != kScheme) {
    return invalid_argument("this needs a key, sent as `authorization: Bearer KEY`");
  }
  return digest_of(config::trim(authorization.substr(kScheme.size())));
}

class PlaceHolder final : public ResponseSink {
 public:
  PlaceHolder(std::shared_ptr<ResponseSink> sink, int32_t& open)
      : sink_(std::move(sink)), open_(open) {
    ++open_;
  }

  int64_t send(const std::string& request_id, const Delta& delta) override {
    return sink_->send(request_id, delta);
  }
  void drop_unread() override { sink_->drop_unread(); }
  void close(const Status& status) override {
    --open_;
    sink_->close(status);
  }

 private:
  std::shared_ptr<ResponseSink> sink_;
  int32_t& open_;
};

}  // namespace

struct Access::Keys {
  bool needed = false;
  std::optional<Digest> admin;
  std::optional<Digest> prefill;
  std::vector<std::pair<Digest, Caller>> callers;
};

Access::Access() : keys_(std::make_shared<Keys>()) {}

void Access::configure(const AccessConfig& config) {
  auto made = std::make_shared<Keys>(Keys{.needed = config.needs_key()});
  if (config.api_key) made->callers.emplace_back(digest_of(*config.api_key), Caller{});
  if (config.admin_key) {
    made->admin = made->callers.emplace_back(digest_of(*config.admin_key), Caller{}).first;
  }
  if (config.prefill_key) made->prefill = digest_of(*config.prefill_key);
  const std::scoped_lock lock(mutex_);
  for (const Tenant& tenant : config.tenants.value_or(std::vector<Tenant>())) {
    const auto unused = static_cast<int32_t>(indices_.size() + 1);
    const Caller caller{.tenant = indices_.try_emplace(tenant.name, unused).first->second,
                        .name = tenant.name,
                        .weight = tenant.weight,
                        .min_priority = tenant.min_priority,
                        .max_concurrent_requests = tenant.max_concurrent_requests};
    for (const std::string& key : tenant.keys) made->callers.emplace_back(digest_of(key), caller);
  }
  keys_ = std::move(made);
}

Result<Caller> Access::identify(std::string_view authorization) const {
  const auto known = keys();
  if (!known->needed) return Caller{};
  TAKT_ASSIGN_OR_RETURN(const Digest given, read_bearer(authorization));
  const Caller* found = nullptr;
  for (const auto& [digest, caller] : known->callers) {
    if (same(digest, given)) found = &caller;  // and on to the end, whichever it is
  }
  if (found == nullptr) return invalid_argument("the key is not valid");
  return *found;
}

Status Access::check_admin(std::string_view authorization) const {
  const auto known = keys();
  if (!known->admin) {
    return known->needed ? invalid_argument("this needs admin-key, and the server has none set")
                         : Status();
  }
  const Result<Digest> given = read_bearer(authorization);
  if (given.ok() && same(*given, *known->admin)) return {};
  return invalid_argument("this needs admin-key, sent as `authorization: Bearer KEY`");
}

Status Access::check_prefill(std::string_view authorization) const {
  const auto known = keys();
  if (!known->prefill) {
    return invalid_argument(
        "it is not a prefill server, which has prefill-key and no prefill-servers");
  }
  const Result<Digest> given = read_bearer(authorization);
  if (given.ok() && same(*given, *known->prefill)) return {};
  return invalid_argument("the key is not its prefill-key");
}

std::shared_ptr<const Access::Keys> Access::keys() const {
  const std::scoped_lock lock(mutex_);
  return keys_;
}

Status TenantPlaces::take(const Caller& caller, std::shared_ptr<ResponseSink>& sink) {
  // Counted even with no limit, since a reload may bring one.
  int32_t& open = open_[caller.tenant];
  if (caller.max_concurrent_requests && open >= *caller.max_concurrent_requests) {
    return resource_exhausted("tenant " + quote(caller.name) + " has " + std::to_string(open) +
                              " requests open, and may have " +
                              std::to_string(*caller.max_concurrent_requests) +
                              " (max-concurrent-requests)");
  }
  sink = std::make_shared<PlaceHolder>(std::move(sink), open);
  return {};
}

}  // namespace takt
