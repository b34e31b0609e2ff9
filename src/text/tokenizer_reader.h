#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "takt/core/quote.h"
#include "tokenizer_json.h"

namespace takt {

inline constexpr uint64_t kMaxTokenId = (1 << 22) - 1;

// Builds a tree of all but model.vocab and model.merges. Those are nearly the whole file, so they
// go straight into flat lists.
class TokenizerReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  using Json = nlohmann::json;

  TokenizerReader(Json& root, BpeSpec& bpe) : root_(root), bpe_(bpe) {}

  const std::string& error() const { return error_; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool number_unsigned(uint64_t value) override {
    if (section_ != Section::kVocabulary || value > kMaxTokenId) return add(value);
    bpe_.vocabulary.emplace_back(key_, static_cast<TokenId>(value));
    return count();
  }

  bool string(std::string& value) override {
    if (section_ == Section::kMergePair) {
      pair_.push_back(value);
    } else if (section_ != Section::kMerges) {
      return add(value);
    } else if (!value.starts_with("#version")) {
      const size_t space = value.find(' ');
      if (space == std::string::npos) return misplaced();
      bpe_.merges.emplace_back(value.substr(0, space), value.substr(space + 1));
    }
    return count();
  }

  bool key(std::string& name) override {
    key_ = name;
    if (open_.size() == 1) in_model_ = name == "model";
    return true;
  }

  bool start_object(size_t /*size*/) override {
    return at_model_field("vocab") ? enter(Section::kVocabulary) : open(Json::object());
  }

  bool end_object() override { return close(); }

  bool start_array(size_t /*size*/) override {
    if (section_ == Section::kMerges) return enter(Section::kMergePair);
    return at_model_field("merges") ? enter(Section::kMerges) : open(Json::array());
  }

  bool end_array() override {
    if (section_ != Section::kMergePair) return close();
    if (pair_.size() != 2) return misplaced();
    bpe_.merges.emplace_back(std::move(pair_[0]), std::move(pair_[1]));
    pair_.clear();
    return enter(Section::kMerges);
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return fail("not valid JSON at byte " + std::to_string(position));
  }

 private:
  static constexpr size_t kMaxValues = 8'000'000;
  static constexpr size_t kMaxDepth = 32;

  enum class Section : uint8_t { kTree, kVocabulary, kMerges, kMergePair };

  bool at_model_field(std::string_view name) const {
    return section_ == Section::kTree && in_model_ && open_.size() == 2 && key_ == name;
  }

  bool enter(Section section) {
    section_ = section;
    return true;
  }

  bool add(Json value) {
    if (section_ != Section::kTree) return misplaced();
    if (open_.empty()) {
      last_ = &root_;
    } else {
      last_ = open_.back()->is_array() ? &open_.back()->emplace_back() : &(*open_.back())[key_];
    }
    *last_ = std::move(value);
    return count();
  }

  bool open(Json container) {
    if (open_.size() == kMaxDepth)
      return fail("nested over " + std::to_string(kMaxDepth) + " deep");
    if (!add(std::move(container))) return false;
    open_.push_back(last_);
    return true;
  }

  bool close() {
    if (section_ == Section::kTree) open_.pop_back();
    return enter(Section::kTree);
  }

  bool count() {
    return ++values_ <= kMaxValues || fail("over " + std::to_string(kMaxValues) + " values");
  }

  bool misplaced() {
    if (section_ == Section::kVocabulary) {
      return fail("model: vocab: the id of " + quote(key_) + " must be from 0 to " +
                  std::to_string(kMaxTokenId));
    }
    return fail("model: merges: entry " + std::to_string(bpe_.merges.size()) +
                " is not two tokens");
  }

  bool fail(std::string message) {
    error_ = std::move(message);
    return false;
  }

  Json& root_;
  BpeSpec& bpe_;
  std::vector<Json*> open_;
  Json* last_ = nullptr;
  std::string key_;
  std::vector<std::string> pair_;
  Section section_ = Section::kTree;
  bool in_model_ = false;
  size_t values_ = 0;
  std::string error_;
};

}  // namespace takt
