#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "takt/core/status.h"

namespace takt {

// The largest in use, the shard index of a mixture of experts, is about 9 MB.
inline constexpr int64_t kMaxJsonBytes = int64_t{32} << 20;

// An object in one of a model's JSON files. Each getter checks the type and the range, and its
// error names the file and the field. A field that is null counts as absent; an absent field takes
// the fallback, and is an error when there is none.
class JsonObject {
 public:
  static Result<JsonObject> read(const std::filesystem::path& path);
  static Result<JsonObject> parse(std::string_view text, const std::string& file);

  std::vector<std::string> keys() const;
  bool has(const std::string& key) const { return find(key) != nullptr; }
  bool is_null(const std::string& key) const;  // written as null, rather than left out

  Result<int32_t> integer(const std::string& key, int32_t least, int32_t most,
                          std::optional<int32_t> fallback = {}) const;
  Result<double> number(const std::string& key, double least, double most,
                        std::optional<double> fallback = {}) const;
  Result<bool> boolean(const std::string& key, bool fallback) const;
  Result<std::string> text(const std::string& key, std::optional<std::string> fallback = {}) const;
  Result<JsonObject> object(const std::string& key) const;
  // For lists, a lone value counts as a list of one, and an absent field as an empty list.
  Result<std::vector<int64_t>> integers(const std::string& key, int64_t least, int64_t most) const;
  Result<std::vector<std::string>> texts(const std::string& key) const;

  // "FILE: FIELD: problem".
  Status error(const std::string& key, const std::string& problem) const;

 private:
  JsonObject(std::shared_ptr<const nlohmann::json> value, std::string prefix)
      : value_(std::move(value)), prefix_(std::move(prefix)) {}

  const nlohmann::json* find(const std::string& key) const;
  std::vector<const nlohmann::json*> elements(const std::string& key) const;
  Status mismatch(const std::string& key, const nlohmann::json* value,
                  const std::string& wanted) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string prefix_;  // "FILE: " or "FILE: PARENT."
};

}  // namespace takt
