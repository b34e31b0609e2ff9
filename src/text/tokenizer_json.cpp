#include "tokenizer_json.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string_view>
#include <system_error>

#include "takt/core/quote.h"

namespace takt {
namespace {

using Json = nlohmann::json;

// The largest published files are about 35 MB, with 260,000 tokens and twice as many merges.
constexpr uintmax_t kMaxFileBytes = uintmax_t{128} << 20;
constexpr size_t kMaxValues = 8'000'000;
constexpr size_t kMaxDepth = 32;
constexpr uint64_t kMaxTokenId = (1 << 22) - 1;
// Finding added tokens costs up to this much for each byte of text.
constexpr size_t kMaxAddedTokenBytes = 1024;
constexpr size_t kMaxSplits = 32;

// Builds a tree of all but model.vocab and model.merges. Those are nearly the whole file, so they
// go straight into flat lists.
class Reader final : public nlohmann::json_sax<Json> {
 public:
  Reader(Json& root, BpeSpec& bpe) : root_(root), bpe_(bpe) {}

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

Result<std::string> read_file(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::no_such_file_or_directory) return not_found("no such file");
  if (error) return invalid_argument(error.message());
  if (size > kMaxFileBytes) {
    return invalid_argument("larger than " + std::to_string(kMaxFileBytes >> 20) + " MiB");
  }
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    return invalid_argument("cannot be read");
  }
  return text;
}

// Null when absent, or when `object` is no object.
const Json& field(const Json& object, const std::string& name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

// Empty unless it is a string.
std::string text_field(const Json& object, const std::string& name) {
  const Json& value = field(object, name);
  return value.is_string() ? value.get<std::string>() : std::string();
}

// Leaves `flag` as it is when the field is absent.
Status read_flag(const Json& object, const std::string& name, bool& flag) {
  const Json& value = field(object, name);
  if (value.is_null()) return {};
  if (!value.is_boolean()) return invalid_argument(name + " must be true or false");
  flag = value.get<bool>();
  return {};
}

Status unsupported(const std::string& what) {
  return invalid_argument(what + " is not supported: takt reads byte-level BPE tokenizers");
}

Status unsupported_type(const Json& component) {
  return unsupported("type " + quote(text_field(component, "type")));
}

// The components of a stage in order, with each Sequence opened. `list` names a Sequence's field.
std::vector<const Json*> components(const Json& stage, const std::string& list) {
  std::vector<const Json*> found;
  std::vector<const Json*> pending = {&stage};
  while (!pending.empty()) {
    const Json& next = *pending.back();
    pending.pop_back();
    const Json& members = field(next, list);
    if (text_field(next, "type") == "Sequence" && members.is_array()) {
      for (size_t i = members.size(); i > 0; --i) pending.push_back(&members[i - 1]);
    } else if (!next.is_null()) {
      found.push_back(&next);
    }
  }
  return found;
}

Status read_model(const Json& model, TokenizerSpec& spec) {
  // Early files name no type.
  if (model.contains("type") && text_field(model, "type") != "BPE") return unsupported_type(model);
  bool byte_fallback = false;
  TAKT_RETURN_IF_ERROR(read_flag(model, "byte_fallback", byte_fallback));
  if (byte_fallback) return unsupported("byte_fallback (SentencePiece style)");
  const Json& dropout = field(model, "dropout");
  if (!dropout.is_null() && dropout != 0) return unsupported("dropout");
  for (const std::string affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_field(model, affix).empty()) return unsupported(affix);
  }
  if (spec.bpe.vocabulary.empty()) return invalid_argument("vocab must map tokens to ids");
  if (model.contains("merges")) return invalid_argument("merges must be a list");  // else not here
  if (field(model, "unk_token").is_string()) spec.bpe.unknown = text_field(model, "unk_token");
  TAKT_RETURN_IF_ERROR(read_flag(model, "fuse_unk", spec.bpe.fuse_unknown));
  return read_flag(model, "ignore_merges", spec.bpe.ignore_merges);
}

Status read_added_tokens(const Json& list, TokenizerSpec& spec) {
  if (!list.is_null() && !list.is_array()) return invalid_argument("must be a list");
  for (const Json& entry : list) {
    AddedToken token{.content = text_field(entry, "content")};
    if (!field(entry, "content").is_string() || token.content.size() > kMaxAddedTokenBytes) {
      return invalid_argument("content must be a string of at most " +
                              std::to_string(kMaxAddedTokenBytes) + " bytes");
    }
    TAKT_RETURN_IF_ERROR(read_flag(entry, "special", token.special));
    TAKT_RETURN_IF_ERROR(read_flag(entry, "normalized", token.normalized));
    TAKT_RETURN_IF_ERROR(read_flag(entry, "single_word", token.single_word));
    TAKT_RETURN_IF_ERROR(read_flag(entry, "lstrip", token.lstrip));
    TAKT_RETURN_IF_ERROR(read_flag(entry, "rstrip", token.rstrip));
    if (!token.content.empty()) spec.added_tokens.push_back(std::move(token));
  }
  return {};
}

Status read_normalizer(const Json& stage, TokenizerSpec& spec) {
  for (const Json* component : components(stage, "normalizers")) {
    if (text_field(*component, "type") != "NFC") return unsupported_type(*component);
    spec.nfc = true;
  }
  return {};
}

Result<Split> read_split(const Json& component) {
  const std::string type = text_field(component, "type");
  if (type == "Digits") {
    bool individual = false;
    TAKT_RETURN_IF_ERROR(read_flag(component, "individual_digits", individual));
    return Split::digits(individual);
  }
  if (type != "Split") return unsupported_type(component);

  const std::string regex = text_field(field(component, "pattern"), "Regex");
  const std::string literal = text_field(field(component, "pattern"), "String");
  if (regex.empty() && literal.empty()) return invalid_argument("a Split needs a pattern");
  TAKT_ASSIGN_OR_RETURN(Pattern pattern,
                        regex.empty() ? Pattern::literal(literal) : Pattern::compile(regex));
  Split split{std::move(pattern)};
  TAKT_RETURN_IF_ERROR(read_flag(component, "invert", split.invert));

  using enum Split::Behavior;
  constexpr std::array<std::pair<std::string_view, Split::Behavior>, 5> kBehaviors = {{
      {"Isolated", kIsolated},
      {"Removed", kRemoved},
      {"Contiguous", kContiguous},
      {"MergedWithPrevious", kMergedWithPrevious},
      {"MergedWithNext", kMergedWithNext},
  }};
  const std::string wanted = text_field(component, "behavior");
  for (const auto& [name, behavior] : kBehaviors) {
    split.behavior = behavior;
    if (name == wanted) return split;
  }
  return unsupported("behavior " + quote(wanted));
}

Status read_pre_tokenizer(const Json& stage, TokenizerSpec& spec) {
  PreTokenizer& out = spec.pre_tokenizer;
  bool byte_level = false;
  for (const Json* component : components(stage, "pretokenizers")) {
    const std::string type = text_field(*component, "type");
    if (byte_level) return unsupported("type " + quote(type) + " after ByteLevel");
    byte_level = type == "ByteLevel";
    if (byte_level) {
      bool use_regex = true;
      TAKT_RETURN_IF_ERROR(read_flag(*component, "use_regex", use_regex));
      TAKT_RETURN_IF_ERROR(read_flag(*component, "add_prefix_space", out.add_prefix_space));
      if (use_regex) out.last_split = Split::gpt2_words();
    } else if (out.splits.size() < kMaxSplits) {
      TAKT_ASSIGN_OR_RETURN(Split split, read_split(*component));
      out.splits.push_back(std::move(split));
    } else {
      return invalid_argument("over " + std::to_string(kMaxSplits) + " steps");
    }
  }
  return byte_level ? Status() : unsupported("leaving out ByteLevel");
}

Status read_template(const Json& component, TokenizerSpec& spec) {
  constexpr size_t kMaxTemplateTokens = 64;
  int texts = 0;
  for (const Json& item : field(component, "single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = text_field(field(item, "SpecialToken"), "id");
    const Json& ids = field(field(field(component, "special_tokens"), name), "ids");
    if (!ids.is_array()) return invalid_argument("special_tokens lacks " + quote(name));
    std::vector<TokenId>& side = texts == 0 ? spec.prefix : spec.suffix;
    for (const Json& id : ids) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) {
        return invalid_argument("special_tokens has a bad id for " + quote(name));
      }
      if (side.size() == kMaxTemplateTokens) {
        return invalid_argument("adds over " + std::to_string(kMaxTemplateTokens) + " tokens");
      }
      side.push_back(id.get<TokenId>());
    }
  }
  return texts == 1 ? Status() : invalid_argument("single must hold the text exactly once");
}

Status read_post_processor(const Json& stage, TokenizerSpec& spec) {
  bool templated = false;
  for (const Json* component : components(stage, "processors")) {
    const std::string type = text_field(*component, "type");
    if (type == "ByteLevel") continue;  // it changes only offsets
    if (type != "TemplateProcessing") return unsupported_type(*component);
    if (std::exchange(templated, true)) return unsupported("a second TemplateProcessing");
    TAKT_RETURN_IF_ERROR(read_template(*component, spec));
  }
  return {};
}

Status read_decoder(const Json& stage, TokenizerSpec& /*spec*/) {
  const std::vector<const Json*> decoders = components(stage, "decoders");
  for (const Json* component : decoders) {
    if (text_field(*component, "type") != "ByteLevel") return unsupported_type(*component);
  }
  return decoders.size() == 1 ? Status() : unsupported("anything but one ByteLevel");
}

}  // namespace

Result<TokenizerSpec> read_tokenizer_json(const std::filesystem::path& path) {
  TAKT_ASSIGN_OR_RETURN(const std::string text, read_file(path));
  TokenizerSpec spec;
  Json root;
  Reader reader(root, spec.bpe);
  if (!Json::sax_parse(text, &reader)) return invalid_argument(reader.error());

  // Truncation and padding are left unread: a prompt is never cut or padded.
  using ReadStage = Status (*)(const Json&, TokenizerSpec&);
  constexpr std::array<std::pair<const char*, ReadStage>, 6> kStages = {{
      {"model", read_model},
      {"added_tokens", read_added_tokens},
      {"normalizer", read_normalizer},
      {"pre_tokenizer", read_pre_tokenizer},
      {"post_processor", read_post_processor},
      {"decoder", read_decoder},
  }};
  for (const auto& [name, read] : kStages) {
    if (const Status status = read(field(root, name), spec); !status.ok())
      return status.within(name);
  }
  return spec;
}

}  // namespace takt
