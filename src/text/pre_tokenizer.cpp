#include "pre_tokenizer.h"

#include <string>

#include "normalizer.h"

namespace takt {
namespace {

using Pieces = std::vector<std::string_view>;

// Whether two neighbouring spans stay in one piece.
bool joins(Split::Behavior behavior, bool left_matched, bool right_matched) {
  switch (behavior) {
    case Split::Behavior::kContiguous:
      return left_matched == right_matched;
    case Split::Behavior::kMergedWithPrevious:
      return !left_matched && right_matched;
    case Split::Behavior::kMergedWithNext:
      return left_matched && !right_matched;
    case Split::Behavior::kIsolated:
    case Split::Behavior::kRemoved:
      break;
  }
  return false;
}

Status append_pieces(const Split& split, std::string_view text, std::vector<Pattern::Span>& spans,
                     Pieces& pieces) {
  TAKT_RETURN_IF_ERROR(split.pattern.partition(text, spans));
  size_t begin = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    const bool matched = spans[i].matched != split.invert;
    const bool last = i + 1 == spans.size();
    if (!last && joins(split.behavior, matched, spans[i + 1].matched != split.invert)) continue;
    const bool removed = matched && split.behavior == Split::Behavior::kRemoved;
    if (!removed && spans[i].end > begin)
      pieces.push_back(text.substr(begin, spans[i].end - begin));
    begin = spans[i].end;
  }
  return {};
}

}  // namespace

Split Split::digits(bool individual) {
  return {*Pattern::compile(individual ? R"(\p{N})" : R"(\p{N}+)")};
}

Split Split::gpt2_words() {
  return {*Pattern::compile(
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)")};
}

Status PreTokenizer::for_each_word(std::string_view text, bool first,
                                   const std::function<void(std::string_view)>& visit) const {
  if (text.empty()) return {};
  std::vector<Pattern::Span> spans;
  Pieces pieces = {text};
  Pieces finer;
  for (const Split& split : splits) {
    finer.clear();
    for (const std::string_view piece : pieces) {
      TAKT_RETURN_IF_ERROR(append_pieces(split, piece, spans, finer));
    }
    pieces.swap(finer);
  }
  std::string spaced;
  for (std::string_view piece : pieces) {
    const bool prepend =
        last.prepend == LastStep::Prepend::kAlways ||
        (last.prepend == LastStep::Prepend::kFirst && first && piece.data() == text.data());
    if (prepend || last.space != " ") {
      spaced = replace_all(piece, " ", last.space);
      if (prepend && !spaced.starts_with(last.space)) spaced.insert(0, last.space);
      piece = spaced;
    }
    if (!last.split) {
      visit(piece);
      continue;
    }
    finer.clear();
    TAKT_RETURN_IF_ERROR(append_pieces(*last.split, piece, spans, finer));
    for (const std::string_view word : finer) visit(word);
  }
  return {};
}

}  // namespace takt
