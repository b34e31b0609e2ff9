#include "takt/text/tokenizer.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "added_tokens.h"
#include "bpe.h"
#include "characters.h"
#include "normalizer.h"
#include "pre_tokenizer.h"
#include "takt/core/quote.h"
#include "takt/text/utf8.h"
#include "tokenizer_json.h"

namespace takt {
namespace {

// Normalizing and marking spaces can make a text twelve times as long, and BPE indexes a word with
// 31 bits.
constexpr size_t kMaxTextBytes = size_t{128} << 20;

struct Entry {
  std::string bytes;
  std::optional<std::string> first_bytes;  // if the decoder strips anything
  bool special = false;
  bool present = false;
};

// Hugging Face disregards the ids in the file: a token keeps the id it has in the vocabulary, or
// else takes the next one. A repeated token takes its last flags.
std::vector<AddedToken> number_added_tokens(const TokenizerSpec& spec, const Bpe& bpe) {
  std::vector<AddedToken> tokens;
  std::unordered_map<std::string_view, size_t> index_of;
  auto next = static_cast<TokenId>(spec.bpe.vocabulary.size());
  for (const AddedToken& token : spec.added_tokens) {
    const auto [slot, is_new] = index_of.emplace(token.content, tokens.size());
    if (is_new) tokens.push_back({.id = bpe.find(token.content).value_or(next)});
    AddedToken& numbered = tokens[slot->second];
    const TokenId id = numbered.id;
    numbered = token;
    numbered.id = id;
    next = std::max(next, id + 1);
  }
  return tokens;
}

Result<std::vector<TokenId>> find_text_end(const std::optional<std::string>& content,
                                           const std::vector<AddedToken>& added, const Bpe& bpe) {
  if (!content) return std::vector<TokenId>();
  const auto token = std::ranges::find(added, *content, &AddedToken::content);
  const std::optional<TokenId> id = token == added.end() ? bpe.find(*content) : token->id;
  if (id) return std::vector{*id};
  return invalid_argument("lacks the token " + quote(*content) + " of tokenizer_config.json");
}

Entry make_entry(const Decoder& decoder, std::string_view spelling, bool special) {
  Entry entry{.bytes = decoder.bytes(spelling), .special = special, .present = true};
  if (decoder.strip != Decoder::Strip::kNothing) entry.first_bytes = decoder.first_bytes(spelling);
  return entry;
}

Result<std::vector<Entry>> list_entries(const TokenizerSpec& spec,
                                        const std::vector<AddedToken>& added_tokens) {
  std::vector<Entry> entries;
  entries.reserve(spec.bpe.vocabulary.size() + added_tokens.size());
  const auto entry = [&entries](size_t id) -> Entry& {
    if (id >= entries.size()) entries.resize(id + 1);
    return entries[id];
  };
  for (const auto& [spelling, id] : spec.bpe.vocabulary) {
    if (entry(id).present) {
      return invalid_argument("model: vocab: two tokens have the id " + std::to_string(id));
    }
    entry(id) = make_entry(spec.decoder, spelling, false);
  }
  for (const AddedToken& token : added_tokens) {
    entry(token.id) = make_entry(spec.decoder, token.content, token.special);
  }
  for (const auto* side : {&spec.prefix, &spec.suffix}) {
    for (const TokenId id : *side) {
      if (entry(id).present) continue;
      return invalid_argument("post_processor: no token has the id " + std::to_string(id));
    }
  }
  return entries;
}

AddedTokenFinder make_finder(std::vector<AddedToken> tokens, bool normalized) {
  std::erase_if(tokens, [&](const AddedToken& token) { return token.normalized != normalized; });
  return AddedTokenFinder(std::move(tokens));
}

// The ranges without the empty ones.
Result<std::vector<ByteRange>> check_ranges(std::string_view text,
                                            std::span<const ByteRange> ranges) {
  const auto is_boundary = [text](size_t at) {
    return at == text.size() || (at < text.size() && !is_continuation(text[at]));
  };
  std::vector<ByteRange> checked;
  size_t last_end = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin < last_end || end < begin || !is_boundary(begin) || !is_boundary(end)) {
      return invalid_argument("ranges of plain text must be in order and hold whole characters");
    }
    if (begin < end) checked.push_back({begin, end});
    last_end = end;
  }
  return checked;
}

// What lies of the ranges within `window`, counted from its beginning.
std::vector<ByteRange> clip(std::span<const ByteRange> ranges, ByteRange window) {
  std::vector<ByteRange> clipped;
  auto range = std::ranges::upper_bound(ranges, window.begin, {}, &ByteRange::end);
  for (; range != ranges.end() && range->begin < window.end; ++range) {
    clipped.push_back({std::max(range->begin, window.begin) - window.begin,
                       std::min(range->end, window.end) - window.begin});
  }
  return clipped;
}

}  // namespace

// The stages, in the order that text passes them.
struct Tokenizer::Parts {
  AddedTokenFinder raw_tokens;
  Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  std::vector<Entry> entries;  // by id
  std::string_view filler;     // ids past the entries decode to one of these bytes
  std::optional<TokenId> eos_token;

  static Result<std::unique_ptr<Tokenizer>> assemble(TokenizerSpec spec,
                                                     const TokenizerConfig& config,
                                                     std::string_view filler) {
    spec.added_tokens.insert(spec.added_tokens.end(), config.added_tokens.begin(),
                             config.added_tokens.end());
    Result<Bpe> bpe = Bpe::create(spec.bpe);
    if (!bpe.ok()) return bpe.status().within("model");
    std::vector<AddedToken> added_tokens = number_added_tokens(spec, *bpe);
    const auto eos = std::ranges::find(added_tokens, config.eos_token, &AddedToken::content);
    const auto eos_token = eos == added_tokens.end() ? std::nullopt : std::optional(eos->id);
    if (const auto& ends = config.ends) {
      TAKT_ASSIGN_OR_RETURN(spec.prefix, find_text_end(ends->bos, added_tokens, *bpe));
      TAKT_ASSIGN_OR_RETURN(spec.suffix, find_text_end(ends->eos, added_tokens, *bpe));
    }
    for (AddedToken& token : added_tokens) {
      if (token.normalized) token.content = spec.normalizer.apply(token.content);
      if (token.special) bpe->mark_special(token.id);
    }
    TAKT_ASSIGN_OR_RETURN(std::vector<Entry> entries, list_entries(spec, added_tokens));
    return std::unique_ptr<Tokenizer>(new Tokenizer(std::make_unique<const Parts>(Parts{
        .raw_tokens = make_finder(added_tokens, false),
        .normalizer = std::move(spec.normalizer),
        .normalized_tokens = make_finder(added_tokens, true),
        .pre_tokenizer = std::move(spec.pre_tokenizer),
        .bpe = *std::move(bpe),
        .prefix = std::move(spec.prefix),
        .suffix = std::move(spec.suffix),
        .entries = std::move(entries),
        .filler = filler,
        .eos_token = eos_token,
    })));
  }

  // For text that holds none of raw_tokens.
  Status encode_section(std::string_view text, bool first, std::vector<ByteRange> plain,
                        Bpe::Workspace& workspace, std::vector<TokenId>& tokens) const {
    const std::string normalized = normalizer.apply(text, plain);
    for (const auto& [before, token] : normalized_tokens.split(normalized, plain)) {
      TAKT_RETURN_IF_ERROR(pre_tokenizer.for_each_word(
          before, std::exchange(first, false),
          [&](std::string_view word) { bpe.encode(word, workspace, tokens); }));
      if (token) tokens.push_back(*token);
    }
    return {};
  }
};

Tokenizer::Tokenizer(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Tokenizer::~Tokenizer() = default;

Result<std::unique_ptr<Tokenizer>> Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  Result<TokenizerSpec> spec = read_tokenizer_json(tokenizer_json);
  if (!spec.ok()) return spec.status().within(tokenizer_json.string());
  const std::filesystem::path config = tokenizer_json.parent_path() / "tokenizer_config.json";
  const Result<TokenizerConfig> extras = read_tokenizer_config(config);
  if (!extras.ok()) return extras.status().within(config.string());
  Result<std::unique_ptr<Tokenizer>> tokenizer = Parts::assemble(*std::move(spec), *extras, {});
  if (!tokenizer.ok()) return tokenizer.status().within(tokenizer_json.string());
  return tokenizer;
}

std::unique_ptr<Tokenizer> Tokenizer::bytes() {
  TokenizerSpec spec;
  spec.bpe.byte_level = true;
  spec.decoder.byte_level = true;
  for (TokenId id = 0; id < 256; ++id) {
    spec.bpe.vocabulary.emplace_back(spell_bytes(std::string(1, static_cast<char>(id))), id);
  }
  return *Parts::assemble(std::move(spec), {}, "abcdefghijklmnopqrstuvwxyz");
}

Result<std::vector<TokenId>> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                               std::span<const ByteRange> plain) const {
  if (text.size() > kMaxTextBytes) {
    return invalid_argument("the text is over " + std::to_string(kMaxTextBytes >> 20) + " MiB");
  }
  if (!is_valid_utf8(text)) return invalid_argument("the text is not valid UTF-8");
  TAKT_ASSIGN_OR_RETURN(const std::vector<ByteRange> ranges, check_ranges(text, plain));
  const bool needs_ranges = !ranges.empty() && parts_->normalized_tokens.has_special();
  std::vector<TokenId> tokens;
  if (add_special_tokens) tokens = parts_->prefix;
  // Some vocabularies can also reach a special token by merges.
  Bpe::Workspace workspace(ranges.empty());
  for (const auto& [before, token] : parts_->raw_tokens.split(text, ranges)) {
    if (!before.empty()) {
      const auto begin = static_cast<size_t>(before.data() - text.data());
      std::vector<ByteRange> within;
      if (needs_ranges) within = clip(ranges, {begin, begin + before.size()});
      TAKT_RETURN_IF_ERROR(
          parts_->encode_section(before, begin == 0, std::move(within), workspace, tokens));
    }
    if (token) tokens.push_back(*token);
  }
  if (add_special_tokens) tokens.insert(tokens.end(), parts_->suffix.begin(), parts_->suffix.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  std::string joined;
  bool first = true;
  for (const TokenId token : tokens) {
    const std::string_view bytes = token_bytes(token);
    if (bytes.empty() || (skip_special_tokens && is_special(token))) continue;
    joined += std::exchange(first, false) ? first_token_bytes(token) : bytes;
  }
  return to_valid_utf8(joined);
}

std::string_view Tokenizer::token_bytes(TokenId token) const {
  if (token < 0) return {};
  if (token < size()) return parts_->entries[token].bytes;
  const std::string_view filler = parts_->filler;
  return filler.empty() ? filler : filler.substr(token % filler.size(), 1);
}

std::string_view Tokenizer::first_token_bytes(TokenId token) const {
  if (token < 0 || token >= size()) return token_bytes(token);
  const Entry& entry = parts_->entries[token];
  return entry.first_bytes ? *entry.first_bytes : entry.bytes;
}

bool Tokenizer::is_special(TokenId token) const {
  return token >= 0 && token < size() && parts_->entries[token].special;
}

std::optional<TokenId> Tokenizer::eos_token() const { return parts_->eos_token; }

int32_t Tokenizer::size() const { return static_cast<int32_t>(parts_->entries.size()); }

}  // namespace takt
