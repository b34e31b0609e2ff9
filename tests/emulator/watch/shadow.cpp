#include "watch/shadow.h"

namespace takt::emulator {

void Shadow::Page::reset(const Cell& whole) {
  shift_ = kPageShift;
  cells_.assign(1, whole);
}

void Shadow::Page::refine(int shift) {
  const size_t coarse = cells_.size();
  const size_t parts = size_t{1} << (shift_ - shift);
  cells_.resize(coarse * parts);
  for (size_t i = coarse; i-- > 0;) std::fill_n(&cells_[i * parts], parts, Cell(cells_[i]));
  shift_ = shift;
}

void Shadow::clear() {
  if (pages_.empty()) return;
  recent_ = {};
  pages_.clear();
  lists_.resize(1);
}

void Shadow::wipe() {
  for (size_t i = 0; i < pages_.size(); ++i) pool_[i]->reset({});
  lists_.resize(1);
}

void Shadow::push(Reads& reads, const Mark& mark) {
  lists_.push_back(reads);
  reads = {mark, static_cast<uint32_t>(lists_.size() - 1)};
}

Shadow::Page* Shadow::look_up(uint64_t number, bool creates) {
  if (const auto found = pages_.find(number); found != pages_.end()) return found->second;
  if (!creates) return nullptr;
  if (pool_.size() == pages_.size()) pool_.push_back(std::make_unique<Page>());
  Page* page = pool_[pages_.size()].get();
  page->reset({});
  return pages_[number] = page;
}

}  // namespace takt::emulator
