#pragma once

#include <atomic>
#include <cstdint>

#include "takt/service/service.h"
#include "takt/v1/inference.grpc.pb.h"

namespace takt {

// The callback API, with messages as bytes; see parse.h.
using RawInferenceService = v1::InferenceService::WithRawCallbackMethod_Generate<
    v1::InferenceService::WithRawCallbackMethod_Tokenize<
        v1::InferenceService::WithRawCallbackMethod_Detokenize<
            v1::InferenceService::WithRawCallbackMethod_GetModelInfo<
                v1::InferenceService::Service>>>>;

class Handlers final : public RawInferenceService {
 public:
  explicit Handlers(takt::Service& service) : service_(service) {}

  int64_t open_streams() const { return open_streams_; }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Generate(grpc::CallbackServerContext* context,
                                                       const grpc::ByteBuffer* in) override;
  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* in, grpc::ByteBuffer* out) override;
  grpc::ServerUnaryReactor* Detokenize(grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* in, grpc::ByteBuffer* out) override;
  grpc::ServerUnaryReactor* GetModelInfo(grpc::CallbackServerContext* context,
                                         const grpc::ByteBuffer* in,
                                         grpc::ByteBuffer* out) override;

 private:
  takt::Service& service_;  // the base class has a Service of its own
  std::atomic<int64_t> open_streams_ = 0;
};

}  // namespace takt
