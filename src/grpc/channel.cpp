#include "takt/grpc/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

namespace takt {

Result<std::shared_ptr<grpc::Channel>> open_channel(const ServerEndpoint& endpoint,
                                                    grpc::ChannelArguments arguments) {
  TAKT_ASSIGN_OR_RETURN(const ServerUrl url, parse_url(endpoint.url));
  if (!url.grpc) return invalid_argument("--url must start with grpc:// or grpcs://");
  grpc::SslCredentialsOptions trust;
  if (endpoint.ca_cert) {
    if (!url.tls) return invalid_argument("--ca-cert needs a --url that starts with grpcs://");
    TAKT_ASSIGN_OR_RETURN(trust.pem_root_certs, read_pem("--ca-cert", *endpoint.ca_cert));
  }
  // A proxy set for downloads would otherwise take calls to a server on this machine too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(
      "dns:///" + url.authority(),
      url.tls ? grpc::SslCredentials(trust) : grpc::InsecureChannelCredentials(), arguments);
}

void authorize(const ServerEndpoint& endpoint, grpc::ClientContext& context) {
  if (endpoint.api_key) context.AddMetadata("authorization", "Bearer " + *endpoint.api_key);
}

}  // namespace takt
