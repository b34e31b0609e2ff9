#include "takt/grpc/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "takt/v1/inference.grpc.pb.h"
#include "wire.h"

namespace takt {

Status generate_over_grpc(const std::string& target, const GenerateInput& input,
                          const std::function<bool(const Delta&)>& on_delta) {
  grpc::ChannelArguments arguments;
  // A proxy set for downloads would otherwise take calls to a server on this machine too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto stub = v1::InferenceService::NewStub(
      grpc::CreateCustomChannel("dns:///" + target, grpc::InsecureChannelCredentials(), arguments));

  grpc::ClientContext context;
  if (input.deadline != kNever) {
    context.set_deadline(std::chrono::system_clock::now() + (input.deadline - Clock::now()));
  }
  const auto reader = stub->Generate(&context, to_wire(input));
  v1::GenerateResponse response;
  while (reader->Read(&response)) {
    if (!on_delta(from_wire(response))) context.TryCancel();
  }
  return from_wire(reader->Finish());
}

}  // namespace takt
