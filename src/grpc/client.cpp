#include "takt/grpc/client.h"

#include "takt/grpc/channel.h"
#include "takt/v1/inference.grpc.pb.h"
#include "wire.h"

namespace takt {

Status generate_over_grpc(const ServerEndpoint& endpoint, const GenerateInput& input,
                          const std::function<bool(const Delta&)>& on_delta) {
  TAKT_ASSIGN_OR_RETURN(const auto channel, open_channel(endpoint));
  const auto stub = v1::InferenceService::NewStub(channel);

  grpc::ClientContext context;
  authorize(endpoint, context);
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
