#include "wire.h"

#include <array>
#include <utility>

namespace takt {
namespace {

constexpr std::array<std::pair<StatusCode, grpc::StatusCode>, 7> kCodes = {{
    {StatusCode::kOk, grpc::OK},
    {StatusCode::kInvalidArgument, grpc::INVALID_ARGUMENT},
    {StatusCode::kNotFound, grpc::NOT_FOUND},
    {StatusCode::kResourceExhausted, grpc::RESOURCE_EXHAUSTED},
    {StatusCode::kUnavailable, grpc::UNAVAILABLE},
    {StatusCode::kDeadlineExceeded, grpc::DEADLINE_EXCEEDED},
    {StatusCode::kCancelled, grpc::CANCELLED},
}};

struct PartField {
  Cause cause;
  double (v1::TimeParts::*get)() const;
  void (v1::TimeParts::*set)(double);
};

using Wire = v1::TimeParts;
constexpr std::array<PartField, kCauses.size()> kPartFields = {{
    {Cause::kTokenize, &Wire::tokenize_ms, &Wire::set_tokenize_ms},
    {Cause::kTransfer, &Wire::transfer_ms, &Wire::set_transfer_ms},
    {Cause::kQueueSlots, &Wire::queue_slots_ms, &Wire::set_queue_slots_ms},
    {Cause::kQueueMemory, &Wire::queue_memory_ms, &Wire::set_queue_memory_ms},
    {Cause::kQueueBehind, &Wire::queue_behind_ms, &Wire::set_queue_behind_ms},
    {Cause::kPrefill, &Wire::prefill_ms, &Wire::set_prefill_ms},
    {Cause::kDecode, &Wire::decode_ms, &Wire::set_decode_ms},
    {Cause::kOthersPrefill, &Wire::others_prefill_ms, &Wire::set_others_prefill_ms},
    {Cause::kPreempted, &Wire::preempted_ms, &Wire::set_preempted_ms},
}};

void write(const TokenDetail& detail, v1::TokenLogprob& out) {
  out.set_token_id(detail.token);
  out.set_text(detail.text);
  out.set_text_bytes(detail.bytes);
  if (detail.logprob) out.set_logprob(*detail.logprob);
}

void write(const Usage& usage, v1::Usage& out) {
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_completion_tokens(usage.completion_tokens);
  out.set_cached_tokens(usage.cached_tokens);
}

void write(const Finish& finish, v1::GenerateResponse& out) {
  out.set_finish_reason(finish.reason == FinishReason::kStop ? v1::FINISH_REASON_STOP
                                                             : v1::FINISH_REASON_LENGTH);
  if (finish.called_tools) out.set_finish_reason(v1::FINISH_REASON_TOOL_CALLS);
  v1::Timing& timing = *out.mutable_timing();
  timing.set_tokenize_ms(to_milliseconds(finish.timing.tokenize));
  timing.set_queue_ms(to_milliseconds(finish.timing.queue));
  timing.set_prefill_ms(to_milliseconds(finish.timing.prefill));
  timing.set_ttft_ms(to_milliseconds(finish.timing.ttft));
  timing.set_e2e_ms(to_milliseconds(finish.timing.e2e));
  if (finish.timing.transfer) timing.set_transfer_ms(to_milliseconds(*finish.timing.transfer));
  if (finish.timing.tpot) timing.set_tpot_ms(to_milliseconds(*finish.timing.tpot));
  if (finish.timing.max_gap) timing.set_max_gap_ms(to_milliseconds(*finish.timing.max_gap));
  if (finish.timing.max_gap_cause) {
    timing.set_max_gap_cause(std::string(cause_name(*finish.timing.max_gap_cause)));
  }
  for (const PartField& field : kPartFields) {
    (timing.mutable_parts()->*field.set)(to_milliseconds(finish.timing.parts[field.cause]));
  }
}

Duration milliseconds(double count) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double, std::milli>(count));
}

Timing read(const v1::Timing& timing) {
  Timing out{.tokenize = milliseconds(timing.tokenize_ms()),
             .queue = milliseconds(timing.queue_ms()),
             .prefill = milliseconds(timing.prefill_ms()),
             .ttft = milliseconds(timing.ttft_ms()),
             .e2e = milliseconds(timing.e2e_ms())};
  if (timing.has_transfer_ms()) out.transfer = milliseconds(timing.transfer_ms());
  if (timing.has_tpot_ms()) out.tpot = milliseconds(timing.tpot_ms());
  if (timing.has_max_gap_ms()) out.max_gap = milliseconds(timing.max_gap_ms());
  out.max_gap_cause = cause_named(timing.max_gap_cause());
  for (const PartField& field : kPartFields) {
    out.parts[field.cause] = milliseconds((timing.parts().*field.get)());
  }
  return out;
}

Message read(const v1::Message& message) {
  Message out{.role = message.role(), .content = message.content()};
  if (message.has_name()) out.name = message.name();
  if (message.has_reasoning()) out.reasoning = message.reasoning();
  if (message.has_tool_call_id()) out.tool_call_id = message.tool_call_id();
  for (const v1::ToolCall& call : message.tool_calls()) {
    out.tool_calls.push_back({.id = call.id(), .name = call.name(), .arguments = call.arguments()});
  }
  return out;
}

Tool read(const v1::Tool& tool) {
  Tool out{.name = tool.name()};
  if (tool.has_description()) out.description = tool.description();
  if (tool.has_parameters()) out.parameters = tool.parameters();
  return out;
}

void write(const Chat& chat, v1::Chat& out) {
  for (const Message& message : chat.messages) {
    v1::Message& added = *out.add_messages();
    added.set_role(message.role);
    added.set_content(message.content);
  }
}

}  // namespace

// The request's optional fields, which have the same names on both sides.
#define TAKT_OPTIONAL_FIELDS(apply)                                                             \
  apply(max_tokens) apply(min_tokens) apply(temperature) apply(top_p) apply(top_k) apply(min_p) \
      apply(seed) apply(n) apply(presence_penalty) apply(frequency_penalty)                     \
          apply(repetition_penalty) apply(logprobs) apply(request_id) apply(model) apply(priority)

grpc::Status to_wire(const Status& status) {
  for (const auto& [ours, theirs] : kCodes) {
    if (ours == status.code()) return {theirs, status.message()};
  }
  return {grpc::INTERNAL, status.message()};
}

Status from_wire(const grpc::Status& status) {
  for (const auto& [ours, theirs] : kCodes) {
    if (theirs == status.error_code()) return {ours, status.error_message()};
  }
  return internal_error(status.error_message().empty()
                            ? "gRPC status " + std::to_string(status.error_code())
                            : status.error_message());
}

v1::GenerateRequest to_wire(const GenerateInput& input) {
  v1::GenerateRequest request;
  if (const auto* text = std::get_if<std::string>(&input.prompt)) request.set_prompt(*text);
  if (const auto* ids = std::get_if<std::vector<int64_t>>(&input.prompt)) {
    request.mutable_prompt_token_ids()->mutable_ids()->Add(ids->begin(), ids->end());
  }
  if (const auto* chat = std::get_if<Chat>(&input.prompt)) write(*chat, *request.mutable_chat());
#define TAKT_WRITE(field) \
  if (input.field) request.set_##field(*input.field);
  TAKT_OPTIONAL_FIELDS(TAKT_WRITE)
#undef TAKT_WRITE
  request.mutable_logit_bias()->insert(input.logit_bias.begin(), input.logit_bias.end());
  for (const std::string& stop : input.stop) request.add_stop(stop);
  request.mutable_stop_token_ids()->Add(input.stop_token_ids.begin(), input.stop_token_ids.end());
  request.set_ignore_eos(input.ignore_eos);
  return request;
}

Chat from_wire(const v1::Chat& chat) {
  Chat out{.parallel_tool_calls = !chat.has_parallel_tool_calls() || chat.parallel_tool_calls(),
           .continue_final_message = chat.continue_final_message()};
  for (const v1::Message& message : chat.messages()) out.messages.push_back(read(message));
  for (const v1::Tool& tool : chat.tools()) out.tools.push_back(read(tool));
  if (chat.has_tool_choice()) out.tool_choice = chat.tool_choice();
  if (chat.has_chat_template_kwargs()) out.chat_template_kwargs = chat.chat_template_kwargs();
  if (chat.has_add_generation_prompt()) out.add_generation_prompt = chat.add_generation_prompt();
  return out;
}

GenerateInput from_wire(const v1::GenerateRequest& request) {
  GenerateInput input;
  if (request.has_prompt()) input.prompt = request.prompt();
  if (request.has_prompt_token_ids()) {
    const auto& ids = request.prompt_token_ids().ids();
    input.prompt = std::vector<int64_t>(ids.begin(), ids.end());
  }
  if (request.has_chat()) input.prompt = from_wire(request.chat());
#define TAKT_READ(field) \
  if (request.has_##field()) input.field = request.field();
  TAKT_OPTIONAL_FIELDS(TAKT_READ)
#undef TAKT_READ
  for (const auto& entry : request.logit_bias()) input.logit_bias[entry.first] = entry.second;
  input.stop.assign(request.stop().begin(), request.stop().end());
  input.stop_token_ids.assign(request.stop_token_ids().begin(), request.stop_token_ids().end());
  input.ignore_eos = request.ignore_eos();
  input.echo = request.echo();
  if (request.has_add_special_tokens()) input.add_special_tokens = request.add_special_tokens();
  return input;
}

v1::GenerateResponse to_wire(const std::string& request_id, const Delta& delta) {
  v1::GenerateResponse response;
  response.set_request_id(request_id);
  response.set_index(delta.index);
  response.set_text(delta.text);
  response.set_reasoning(delta.reasoning);
  response.set_echoed(delta.echoed);
  if (delta.token) response.add_token_ids(*delta.token);
  for (const ToolCallPiece& piece : delta.tool_calls) {
    v1::ToolCall& call = *response.add_tool_calls();
    call.set_index(piece.index);
    call.set_id(piece.id);
    call.set_name(piece.name);
    call.set_arguments(piece.arguments);
  }
  if (delta.logprobs) {
    v1::Logprobs& logprobs = *response.add_logprobs();
    write(delta.logprobs->chosen, *logprobs.mutable_chosen());
    for (const TokenDetail& top : delta.logprobs->top) write(top, *logprobs.add_top());
  }
  if (delta.finish) {
    write(*delta.finish, response);
    write(delta.usage, *response.mutable_usage());
  }
  return response;
}

Delta from_wire(const v1::GenerateResponse& response) {
  Delta delta{
      .index = response.index(), .text = response.text(), .reasoning = response.reasoning()};
  if (response.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) return delta;
  const bool cut = response.finish_reason() == v1::FINISH_REASON_LENGTH;
  delta.finish = Finish{.reason = cut ? FinishReason::kLength : FinishReason::kStop,
                        .timing = read(response.timing())};
  delta.usage = {.prompt_tokens = response.usage().prompt_tokens(),
                 .completion_tokens = response.usage().completion_tokens(),
                 .cached_tokens = response.usage().cached_tokens()};
  return delta;
}

}  // namespace takt
