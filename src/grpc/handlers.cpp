#include "handlers.h"

#include "generate_stream.h"
#include "parse.h"
#include "takt/core/version.h"
#include "wire.h"

namespace takt {
namespace {

// Ends a unary call, from any thread. The pointers stay valid until then.
struct UnaryCall {
  grpc::CallbackServerContext* context;
  grpc::ByteBuffer* out;
  const Service* service;
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();

  grpc::ServerUnaryReactor* refuse(const Status& status) const {
    add_retry_hint(*context, status, *service);
    reactor->Finish(to_wire(status));
    return reactor;
  }

  // Ends the call if it was not admitted.
  bool ended_by(const grpc::Status& admission) const {
    if (!admission.ok()) reactor->Finish(admission);
    return !admission.ok();
  }

  grpc::ServerUnaryReactor* answer(const google::protobuf::Message& response) const {
    *out = serialize(response);
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

}  // namespace

grpc::Status Handlers::admit(grpc::CallbackServerContext& context, Caller& caller) const {
  Result<Caller> known = service_.access().identify(header(context, "authorization"));
  if (!known.ok()) return {grpc::UNAUTHENTICATED, known.status().message()};
  caller = *std::move(known);
  if (!doorway_.has_surplus() || !doorway_.is_surplus(context.peer())) return grpc::Status::OK;
  const Status surplus = resource_exhausted("too many connections (max-connections)");
  add_retry_hint(context, surplus, service_);
  return to_wire(surplus);
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* Handlers::Generate(grpc::CallbackServerContext* context,
                                                               const grpc::ByteBuffer* in) {
  // A call that is cancelled between its headers and its message comes here too, and is no request.
  if (!in->Valid()) return end_stream({grpc::INVALID_ARGUMENT, "the call ended without a request"});
  const TimePoint now = Clock::now();
  const auto refuse = [&](const grpc::Status& refusal) {
    service_.count_refused(from_wire(refusal), now);
    return end_stream(refusal);
  };
  Caller caller;
  if (const grpc::Status admission = admit(*context, caller); !admission.ok()) {
    return refuse(admission);
  }
  v1::GenerateRequest request;
  if (const Status parsed = parse(*in, service_.max_request_bytes(), request); !parsed.ok()) {
    return refuse(to_wire(parsed));
  }
  GenerateInput input = from_wire(request);
  input.caller = std::move(caller);
  input.arrived_at = now;
  if (const std::string_view parent = header(*context, "traceparent"); !parent.empty()) {
    input.traceparent = parent.substr(0, kMaxTraceparentBytes);
  }
  return start_generate_stream(*context, std::move(input), service_, open_streams_);
}

grpc::ServerUnaryReactor* Handlers::Tokenize(grpc::CallbackServerContext* context,
                                             const grpc::ByteBuffer* in, grpc::ByteBuffer* out) {
  const UnaryCall call{.context = context, .out = out, .service = &service_};
  if (Caller caller; call.ended_by(admit(*context, caller))) return call.reactor;
  v1::TokenizeRequest request;
  const Status parsed = parse(*in, service_.max_request_bytes(), request);
  if (!parsed.ok()) return call.refuse(parsed);

  Prompt prompt;
  if (request.has_prompt()) prompt = request.prompt();
  if (request.has_chat()) prompt = from_wire(request.chat());
  const bool add_special = !request.has_add_special_tokens() || request.add_special_tokens();
  service_.tokenize(std::move(prompt), add_special,
                    [call](const Result<std::vector<TokenId>>& ids) {
                      if (!ids.ok()) return call.refuse(ids.status());
                      v1::TokenizeResponse response;
                      response.mutable_tokens()->Add(ids->begin(), ids->end());
                      return call.answer(response);
                    });
  return call.reactor;
}

grpc::ServerUnaryReactor* Handlers::Detokenize(grpc::CallbackServerContext* context,
                                               const grpc::ByteBuffer* in, grpc::ByteBuffer* out) {
  const UnaryCall call{.context = context, .out = out, .service = &service_};
  if (Caller caller; call.ended_by(admit(*context, caller))) return call.reactor;
  v1::DetokenizeRequest request;
  const Status parsed = parse(*in, service_.max_request_bytes(), request);
  if (!parsed.ok()) return call.refuse(parsed);

  service_.detokenize({request.tokens().begin(), request.tokens().end()},
                      request.skip_special_tokens(), [call](const Result<std::string>& text) {
                        if (!text.ok()) return call.refuse(text.status());
                        v1::DetokenizeResponse response;
                        response.set_prompt(*text);
                        return call.answer(response);
                      });
  return call.reactor;
}

grpc::ServerUnaryReactor* Handlers::GetModelInfo(grpc::CallbackServerContext* context,
                                                 const grpc::ByteBuffer* /*in*/,
                                                 grpc::ByteBuffer* out) {
  const UnaryCall call{.context = context, .out = out, .service = &service_};
  if (Caller caller; call.ended_by(admit(*context, caller))) return call.reactor;
  const Result<const ServedModel*> found = service_.model();
  if (!found.ok()) return call.refuse(found.status());

  const ServedModel& model = **found;
  v1::GetModelInfoResponse response;
  response.set_model(model.name);
  response.set_max_model_len(model.max_model_len);
  response.set_vocab_size(model.vocabulary_size);
  response.mutable_eos_token_ids()->Add(model.eos_tokens.begin(), model.eos_tokens.end());
  response.set_device(model.device);
  response.set_simulated(model.device == "sim");
  response.set_version(std::string(version()));
  return call.answer(response);
}

}  // namespace takt
