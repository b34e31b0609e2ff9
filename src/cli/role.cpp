#include "role.h"

#include "takt/grpc/prefill_client.h"

namespace takt {

Result<std::optional<TransferConfig>> read_role(const Settings& settings) {
  if (!settings.prefill_key) return std::optional<TransferConfig>();
  if (!settings.enable_prefix_caching) {
    return invalid_argument(
        "prefill-key needs enable-prefix-caching, which transfers pass through");
  }
  if (settings.prefill_ca_cert) {
    TAKT_RETURN_IF_ERROR(read_pem("prefill-ca-cert", *settings.prefill_ca_cert).status());
  }
  TransferConfig role{.timeout = settings.prefill_timeout,
                      .names = settings.prefill_servers,
                      .min_tokens = settings.prefill_min_tokens};
  for (const std::string& url : settings.prefill_servers) {
    ServerEndpoint endpoint{.url = url, .api_key = settings.prefill_key};
    if (url.starts_with("grpcs:")) endpoint.ca_cert = settings.prefill_ca_cert;
    TAKT_ASSIGN_OR_RETURN(role.prefill_servers.emplace_back(), connect_prefill_server(endpoint));
  }
  return role;
}

void describe_blocks(const LoadedModel& loaded, const Settings& settings, TransferConfig& role) {
  const BlockStore* store = loaded.model->block_store();
  TAKT_CHECK(store != nullptr);
  role.format = {.model = loaded.fingerprint,
                 .layout = store->block_layout(),
                 .block_size = loaded.engine.scheduler.block_size,
                 .block_bytes = store->block_bytes()};
  if (loaded.simulated_block_bytes) {
    role.link.emplace(settings.kv_link_bytes_per_second, *loaded.simulated_block_bytes);
  }
}

}  // namespace takt
