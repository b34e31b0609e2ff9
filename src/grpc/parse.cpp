#include "parse.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <string>

namespace takt {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Two bytes on the wire can become an object of several hundred. This is eight for each message of
// the longest chat.
constexpr int kMaxFields = 131072;

// Counts off one for each field in the message and in those within it; the contract has no cycles.
// Lists of numbers are free. Returns false for bytes that are malformed, or when `left` runs out.
bool count_fields(CodedInputStream& input, const Descriptor& type, int& left) {
  while (const uint32_t tag = input.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    const bool is_number =
        field != nullptr && field->is_packable() && wire_type == WireFormatLite::WIRETYPE_VARINT;
    if (wire_type == WireFormatLite::WIRETYPE_START_GROUP || (!is_number && --left < 0)) {
      return false;
    }
    if (field == nullptr || field->message_type() == nullptr ||
        wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    const CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
    if (!count_fields(input, *field->message_type(), left)) return false;
    input.PopLimit(outer);
  }
  return true;
}

}  // namespace

Status parse(const grpc::ByteBuffer& bytes, int64_t max_bytes, google::protobuf::Message& message) {
  if (bytes.Length() > static_cast<size_t>(max_bytes)) {
    return invalid_argument("the request has " + std::to_string(bytes.Length()) +
                            " bytes; the limit is " + std::to_string(max_bytes) +
                            " (max-request-bytes)");
  }
  grpc::Slice slice;
  int left = kMaxFields;
  if (bytes.DumpToSingleSlice(&slice).ok()) {
    const auto size = static_cast<int>(slice.size());
    CodedInputStream input(slice.begin(), size);
    if (count_fields(input, *message.GetDescriptor(), left) &&
        message.ParseFromArray(slice.begin(), size)) {
      return {};
    }
  }
  if (left < 0) {
    return invalid_argument("the request has more than " + std::to_string(kMaxFields) + " fields");
  }
  return invalid_argument("the request is not a " + message.GetTypeName() +
                          ": it is malformed, or a string in it is not valid UTF-8");
}

grpc::ByteBuffer serialize(const google::protobuf::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

}  // namespace takt
