#pragma once

#include <atomic>
#include <cstdint>

#include "doorway.h"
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
  Handlers(takt::Service& service, const Doorway& doorway) : service_(service), doorway_(doorway) {}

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
  // What every call must pass before its request is read.
  grpc::Status admit(grpc::CallbackServerContext& context, Caller& caller) const;

  takt::Service& service_;  // the base class has a Service of its own
  const Doorway& doorway_;
  std::atomic<int64_t> open_streams_ = 0;
};

}  // namespace takt
