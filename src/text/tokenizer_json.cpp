#include "tokenizer_json.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <map>
#include <string_view>
#include <system_error>

#include "characters.h"
#include "takt/core/quote.h"
#include "tokenizer_reader.h"

namespace takt {
namespace {

using Json = nlohmann::json;

// The largest published files are about 35 MB, with 260,000 tokens and twice as many merges.
constexpr uintmax_t kMaxFileBytes = uintmax_t{128} << 20;
// Finding added tokens costs up to this much for each byte of text.
constexpr size_t kMaxAddedTokenBytes = 1024;
constexpr size_t kMaxSplits = 32;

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

Result<Json> read_json(const std::filesystem::path& path, BpeSpec& bpe) {
  TAKT_ASSIGN_OR_RETURN(const std::string text, read_file(path));
  Json root;
  TokenizerReader reader(root, bpe);
  if (!Json::sax_parse(text, &reader)) return invalid_argument(reader.error());
  return root;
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

Result<std::string> character_field(const Json& object, const std::string& name) {
  std::string text = text_field(object, name);
  if (!text.empty() && character_at(text, 0) == text) return text;
  return invalid_argument(name + " must be one character");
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
  return invalid_argument(what +
                          " is not supported: takt reads byte-level and SentencePiece-style BPE");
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
  TAKT_RETURN_IF_ERROR(read_flag(model, "byte_fallback", spec.bpe.byte_fallback));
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

Result<Normalizer::Step> read_replace(const Json& component) {
  const Result<std::string> from = character_field(field(component, "pattern"), "String");
  if (!from.ok()) return unsupported("a Replace whose pattern is not a String of one character");
  TAKT_ASSIGN_OR_RETURN(std::string to, character_field(component, "content"));
  return Normalizer::Step{Normalizer::Kind::kReplace, *from, std::move(to)};
}

Result<Normalizer::Step> read_normalizer_step(const Json& component) {
  const std::string type = text_field(component, "type");
  if (type == "NFC") return Normalizer::Step{Normalizer::Kind::kNfc};
  if (type == "Replace") return read_replace(component);
  if (type != "Prepend") return unsupported_type(component);
  TAKT_ASSIGN_OR_RETURN(std::string prefix, character_field(component, "prepend"));
  return Normalizer::Step{.kind = Normalizer::Kind::kPrepend, .to = std::move(prefix)};
}

Status read_normalizer(const Json& stage, TokenizerSpec& spec) {
  for (const Json* component : components(stage, "normalizers")) {
    TAKT_ASSIGN_OR_RETURN(Normalizer::Step step, read_normalizer_step(*component));
    // Repeated steps could make a text grow exponentially.
    if (std::ranges::count(spec.normalizer.steps, step.kind, &Normalizer::Step::kind) > 0) {
      return unsupported("a second " + text_field(*component, "type"));
    }
    spec.normalizer.steps.push_back(std::move(step));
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

Result<LastStep> read_byte_level(const Json& component) {
  bool use_regex = true;
  bool add_prefix_space = false;
  TAKT_RETURN_IF_ERROR(read_flag(component, "use_regex", use_regex));
  TAKT_RETURN_IF_ERROR(read_flag(component, "add_prefix_space", add_prefix_space));
  LastStep step;
  if (add_prefix_space) step.prepend = LastStep::Prepend::kAlways;
  if (use_regex) step.split = Split::gpt2_words();
  return step;
}

// Older files have add_prefix_space, and neither prepend_scheme nor split.
Result<LastStep> read_metaspace(const Json& component) {
  LastStep step;
  bool add_prefix_space = true;
  bool split = true;
  TAKT_ASSIGN_OR_RETURN(step.space, character_field(component, "replacement"));
  TAKT_RETURN_IF_ERROR(read_flag(component, "add_prefix_space", add_prefix_space));
  TAKT_RETURN_IF_ERROR(read_flag(component, "split", split));
  const std::string scheme =
      component.contains("prepend_scheme") ? text_field(component, "prepend_scheme") : "always";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    return unsupported("prepend_scheme " + quote(scheme));
  }
  if (add_prefix_space && scheme == "always") step.prepend = LastStep::Prepend::kAlways;
  if (add_prefix_space && scheme == "first") step.prepend = LastStep::Prepend::kFirst;
  if (split) {
    TAKT_ASSIGN_OR_RETURN(Pattern space, Pattern::literal(step.space));
    step.split = Split{std::move(space), Split::Behavior::kMergedWithNext};
  }
  return step;
}

Status read_pre_tokenizer(const Json& stage, TokenizerSpec& spec) {
  PreTokenizer& out = spec.pre_tokenizer;
  std::string last;
  for (const Json* component : components(stage, "pretokenizers")) {
    const std::string type = text_field(*component, "type");
    if (!last.empty()) return unsupported("type " + quote(type) + " after " + last);
    if (type == "ByteLevel" || type == "Metaspace") {
      last = type;
      const auto read = type == "ByteLevel" ? read_byte_level : read_metaspace;
      TAKT_ASSIGN_OR_RETURN(out.last, read(*component));
    } else {
      if (out.splits.size() == kMaxSplits) {
        return invalid_argument("over " + std::to_string(kMaxSplits) + " steps");
      }
      TAKT_ASSIGN_OR_RETURN(Split split, read_split(*component));
      out.splits.push_back(std::move(split));
    }
  }
  spec.bpe.byte_level = last == "ByteLevel";
  const bool both = spec.bpe.byte_level && spec.bpe.byte_fallback;
  return both ? unsupported("ByteLevel with the model's byte_fallback") : Status();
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

// The first step of a SentencePiece-style decoder, which brings the spaces back.
Status read_space_decoder(const Json& component, Decoder& out) {
  const std::string type = text_field(component, "type");
  if (type == "Metaspace") {
    TAKT_ASSIGN_OR_RETURN(const LastStep step, read_metaspace(component));
    out.mark = step.space;
    if (step.prepend != LastStep::Prepend::kNever) out.strip = Decoder::Strip::kEveryMark;
    return {};
  }
  if (type != "Replace") return unsupported("starting with type " + quote(type));
  TAKT_ASSIGN_OR_RETURN(const Normalizer::Step step, read_replace(component));
  out.mark = step.from;
  return step.to == " " ? Status() : unsupported("a Replace with anything but a space");
}

// Only orders of steps in which a token's bytes do not depend on its neighbours.
Status read_decoder(const Json& stage, TokenizerSpec& spec) {
  const std::vector<const Json*> steps = components(stage, "decoders");
  if (steps.empty()) return unsupported("leaving it out");
  size_t next = 0;
  const auto take = [&](std::string_view type) {
    const bool found = next < steps.size() && text_field(*steps[next], "type") == type;
    next += found ? 1 : 0;
    return found;
  };
  Decoder& out = spec.decoder;
  out.byte_level = take("ByteLevel");
  if (!out.byte_level) {
    TAKT_RETURN_IF_ERROR(read_space_decoder(*steps[next++], out));
    out.byte_fallback = take("ByteFallback");
    if (take("Fuse") && out.strip == Decoder::Strip::kNothing && take("Strip")) {
      const Json& strip = *steps[next - 1];
      const bool one_space = text_field(strip, "content") == " " && field(strip, "start") == 1;
      if (!one_space || field(strip, "stop") != 0)
        return unsupported("a Strip of anything but one leading space");
      out.strip = Decoder::Strip::kLeadingSpace;
    }
  }
  if (next == steps.size()) return {};
  return unsupported("type " + quote(text_field(*steps[next], "type")) + " at that place");
}

// The token is a string, or an object in older files.
Result<std::optional<std::string>> read_text_end(const Json& config, const std::string& name,
                                                 bool added, const std::string& usual) {
  TAKT_RETURN_IF_ERROR(read_flag(config, "add_" + name, added));
  const Json& token = field(config, name);
  std::optional<std::string> content;
  if (added && !config.contains(name)) content = usual;
  if (added && !token.is_null()) {
    content = token.is_object() ? text_field(token, "content") : text_field(config, name);
  }
  return content;
}

// The values of an object whose keys are decimal ids, in the order of those.
Json by_id(const Json& object) {
  if (!object.is_object()) return object;
  std::map<std::pair<size_t, std::string>, const Json*> sorted;
  for (const auto& [id, value] : object.items()) sorted[{id.size(), id}] = &value;
  Json values = Json::array();
  for (const auto& [id, value] : sorted) values.push_back(*value);
  return values;
}

}  // namespace

Result<TokenizerSpec> read_tokenizer_json(const std::filesystem::path& path) {
  TokenizerSpec spec;
  TAKT_ASSIGN_OR_RETURN(const Json root, read_json(path, spec.bpe));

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

Result<TokenizerConfig> read_tokenizer_config(const std::filesystem::path& path) {
  TokenizerConfig out;
  TokenizerSpec extra;
  const Result<Json> config = read_json(path, extra.bpe);
  if (config.status().code() == StatusCode::kNotFound) return out;
  if (!config.ok()) return config.status();

  // transformers 4 wrote these flags, and its Llama class alone obeyed them. Version 5 writes none.
  const bool has_flags = config->contains("add_bos_token") || config->contains("add_eos_token");
  if (has_flags && text_field(*config, "tokenizer_class").starts_with("LlamaTokenizer")) {
    out.ends.emplace();
    TAKT_ASSIGN_OR_RETURN(out.ends->bos, read_text_end(*config, "bos_token", true, "<s>"));
    TAKT_ASSIGN_OR_RETURN(out.ends->eos, read_text_end(*config, "eos_token", false, "</s>"));
  }
  const Json& eos = field(*config, "eos_token");
  out.eos_token = eos.is_object() ? text_field(eos, "content") : text_field(*config, "eos_token");
  const Status added = read_added_tokens(by_id(field(*config, "added_tokens_decoder")), extra);
  if (!added.ok()) return added.within("added_tokens_decoder");
  out.added_tokens = std::move(extra.added_tokens);
  return out;
}

}  // namespace takt
