// A trace as JSON lines: Mooncake's format and its like, or takt's request log.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "rows.h"
#include "takt/core/quote.h"

namespace takt::workload {
namespace {

using Json = nlohmann::json;

constexpr int kRequestLogVersion = 1;

std::string cell_text(const Json& value) {
  if (value.is_string()) return std::string(trim(value.get_ref<const std::string&>()));
  return value.is_structured() ? value.type_name() : value.dump();
}

// A request that was refused, or ended early, made less than its client wanted.
const char* output_key(const Json& entry) {
  const auto made = entry.find("output_tokens");
  const bool made_none = made == entry.end() || *made == 0;
  const bool cut_short = entry["outcome"] != "succeeded" && entry["outcome"] != "cancelled";
  return (made_none || cut_short) && entry.contains("max_tokens") ? "max_tokens" : "output_tokens";
}

class JsonRows {
 public:
  Status add(int64_t line, std::string_view text) {
    const Json object = Json::parse(text, nullptr, false, true);
    if (!object.is_object()) {
      if (unreadable_++ == 0) first_unreadable_ = line;
      return {};
    }
    if (object.contains("version") && object.contains("outcome")) return add_logged(line, object);
    return add_traced(line, object);
  }

  Result<Rows> finish() && {
    // A full disk, or a server still writing, leaves a cut line in a log. Nothing does in a trace.
    if (unreadable_ > 0 && !is_log_) {
      return fault_at(first_unreadable_, "it is not one whole JSON object, as each line must be");
    }
    if (unreadable_ > 0) {
      rows_.notes.push_back(
          fmt::format("{} unreadable lines of the log, from line {}, were left out.", unreadable_,
                      first_unreadable_));
    }
    if (left_out_ > 0) {
      rows_.notes.push_back(fmt::format(
          "{} logged requests were invalid or never tokenized, and were left out.", left_out_));
    }
    return std::move(rows_);
  }

 private:
  static Status add_cell(int64_t line, const Json& object, const std::string& key, Cells& column) {
    if (!object.contains(key)) return fault_at(line, quote(key) + " is missing");
    if (column.cells.empty()) column.name = key;
    column.cells.push_back({line, cell_text(object[key])});
    return {};
  }

  Status add_logged(int64_t line, const Json& entry) {
    is_log_ = true;
    if (entry["version"] != kRequestLogVersion) {
      return fault_at(
          line, fmt::format("this takt reads request logs of version {}", kRequestLogVersion));
    }
    const auto prompt = entry.find("prompt_tokens");
    if (entry["outcome"] == "invalid" || (prompt != entry.end() && *prompt == 0)) {
      ++left_out_;
      return {};
    }
    rows_.prefix_ids.emplace_back();
    TAKT_RETURN_IF_ERROR(add_cell(line, entry, "arrived_at", rows_.times));
    TAKT_RETURN_IF_ERROR(add_cell(line, entry, "prompt_tokens", rows_.inputs));
    return add_cell(line, entry, output_key(entry), rows_.outputs);
  }

  Status add_traced(int64_t line, const Json& object) {
    std::map<Field, std::string> keys;
    for (auto member = object.begin(); member != object.end(); ++member) {
      const Field field = field_of(member.key());
      if (field != Field::kOther && !keys.emplace(field, member.key()).second) {
        return fault_at(line, fmt::format("{} and {} mean the same: remove one", quote(keys[field]),
                                          quote(member.key())));
      }
    }
    keys.insert({{Field::kTime, "timestamp"},
                 {Field::kInput, "input_length"},
                 {Field::kOutput, "output_length"}});
    if (!rows_.times.cells.empty() && object.contains(keys[Field::kTime]) &&
        plain_name(keys[Field::kTime]) != plain_name(rows_.times.name)) {
      return fault_at(line, "the time has another name than before, and so maybe another unit");
    }
    TAKT_RETURN_IF_ERROR(add_cell(line, object, keys[Field::kTime], rows_.times));
    TAKT_RETURN_IF_ERROR(add_cell(line, object, keys[Field::kInput], rows_.inputs));
    TAKT_RETURN_IF_ERROR(add_cell(line, object, keys[Field::kOutput], rows_.outputs));
    std::vector<uint64_t>& ids = rows_.prefix_ids.emplace_back();
    if (!keys.contains(Field::kPrefixIds)) return {};
    for (const Json& id : object[keys[Field::kPrefixIds]]) {
      if (!id.is_number() && !id.is_string())
        return fault_at(line, "hash_ids is not a list of ids");
      // Only equality matters, and 7, 7.0 and "7" are one id.
      std::string name = cell_text(id);
      if (name.ends_with(".0")) name.resize(name.size() - 2);
      ids.push_back(std::hash<std::string>()(name));
    }
    return {};
  }

  Rows rows_;
  bool is_log_ = false;
  int64_t left_out_ = 0;
  int64_t unreadable_ = 0;
  int64_t first_unreadable_ = 0;
};

}  // namespace

Result<Rows> read_json_rows(std::string_view text) {
  JsonRows rows;
  for (int64_t line = 1; !text.empty(); ++line) {
    const std::string_view whole = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(whole.size() + 1, text.size()));
    const std::string_view row = trim(whole);
    if (row.empty() || row.starts_with('#') || row.starts_with("//")) continue;
    TAKT_RETURN_IF_ERROR(rows.add(line, row));
  }
  return std::move(rows).finish();
}

}  // namespace takt::workload
