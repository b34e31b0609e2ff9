#pragma once

#include <atomic>
#include <cstdint>

#include "takt/service/service.h"
#include "takt/v1/transfer.grpc.pb.h"

namespace takt {

// Puts a prefill server's BlockSource on the wire.
class PrefillHandler final
    : public v1::TransferService::WithRawCallbackMethod_Prefill<v1::TransferService::Service> {
 public:
  explicit PrefillHandler(takt::Service& service) : service_(service) {}

  int64_t open_streams() const { return open_streams_; }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Prefill(grpc::CallbackServerContext* context,
                                                      const grpc::ByteBuffer* in) override;

 private:
  takt::Service& service_;  // the base class has a Service of its own
  std::atomic<int64_t> open_streams_ = 0;
};

}  // namespace takt
