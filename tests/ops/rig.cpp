#include "tests/ops/rig.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {

using reference::Table;

OpsConfig small_config(int32_t head_size) {
  OpsConfig config{.layers = 1,
                   .heads = 2,
                   .kv_heads = 1,
                   .head_size = head_size,
                   .vocabulary_size = 131,
                   .norm_epsilon = 1e-5F,
                   .block_size = 16,
                   .max_tokens = 300,
                   .max_sequences = 70,
                   .max_positions = 512};
  for (int32_t i = 0; i < head_size; i += 2) {
    config.rope_frequencies.push_back(static_cast<float>(std::pow(1e4, -1.0 * i / head_size)));
  }
  return config;
}

Tensor to_tensor(const Table& values, DataType type) {
  TAKT_CHECK(type != DataType::kF16);
  const size_t size = type == DataType::kF32 ? sizeof(float) : sizeof(Bf16);
  const auto bytes = std::make_shared<std::vector<std::byte>>(1 + (values.values.size() * size));
  std::byte* const first = bytes->data() + 1;
  for (size_t i = 0; i < values.values.size(); ++i) {
    const float value = values.values[i];
    const uint32_t bits =
        type == DataType::kF32 ? std::bit_cast<uint32_t>(value) : to_bf16(value).bits;
    std::memcpy(first + (i * size), &bits, size);
  }
  return {.type = type, .rows = values.rows, .columns = values.width, .data = {bytes, first}};
}

Rig::Rig(const Device& device, const OpsConfig& config)
    : config_(config), rounds_to_bf16_(device.rounds_to_bf16), ops_(must(device.make(config))) {}

double Rig::rounding(Precision precision) const {
  const bool is_bf16 = rounds_to_bf16_ && precision == Precision::kWorking;
  return is_bf16 ? reference::kBf16Error : reference::kFloatError;
}

std::vector<TokenId> Rig::random_tokens(int32_t count) {
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = random_below(config_.vocabulary_size);
  return tokens;
}

Table Rig::random(int32_t rows, int32_t width, float deviation, Precision precision) {
  Table table(rows, width);
  for (float& value : table.values) {
    // Three values uniform in [-1, 1) sum to a variance of 1.
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += (static_cast<double>(random_bits() >> 11) * 0x1p-52) - 1;
    value = static_cast<float>(sum * deviation);
  }
  return precision == Precision::kWorking ? in_working_precision(table) : table;
}

Table Rig::random_weights(int32_t outputs, int32_t inputs) {
  return round_to_bf16(random(outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs))));
}

Table Rig::in_working_precision(const Table& values) const {
  return rounds_to_bf16_ ? round_to_bf16(values) : values;
}

Buffer Rig::allocate(Rows rows, int32_t width, Precision precision) {
  return must(ops_->allocate(rows, width, precision));
}

Matrix Rig::pack(const Table& weights) { return must(ops_->pack(std::array{to_tensor(weights)})); }

void Rig::start(int32_t blocks) {
  must(ops_->allocate_cache(blocks > 0 ? blocks
                                       : blocks_for(config_.max_tokens, config_.block_size)));
}

void Rig::write(const Buffer& buffer, const Table& values, int32_t rows) {
  Table all(buffer.rows == Rows::kTokens ? config_.max_tokens : config_.max_sequences, buffer.width,
            kNan);
  if (rows < 0) rows = values.rows;
  TAKT_CHECK(values.width == all.width && rows <= std::min(values.rows, all.rows));
  std::copy_n(values.values.begin(), values.start(rows), all.values.begin());
  must(ops_->write(buffer, all.values));
}

void Rig::write_nan(const Buffer& buffer) { write(buffer, Table(0, buffer.width)); }

void Rig::poison_cache(const Buffer& qkv, BlockId first, int32_t count) {
  const int32_t size = config_.block_size;
  const int32_t blocks_at_once = std::min(config_.max_tokens / size, config_.max_sequences);
  TAKT_CHECK(blocks_at_once > 0);
  write_nan(qkv);
  for (int32_t done = 0; done < count;) {
    Step step;
    for (; done < count && std::ssize(step.segments) < blocks_at_once; ++done) {
      add_segment(step, std::vector<TokenId>(size), 0, std::array{first + done}, size);
    }
    run(step, [&] {
      for (int32_t layer = 0; layer < config_.layers; ++layer) {
        ops_->rotate_and_store(qkv, layer, {});
      }
    });
  }
}

Table Rig::read(const Buffer& buffer, int32_t rows) {
  Table values(rows, buffer.width, kNan);
  must(ops_->read(buffer, values.values));
  return values;
}

Step Rig::plain_step(int32_t tokens, int32_t samples) {
  Step step;
  const auto tables = shuffled_tables(std::array{tokens}, config_.block_size);
  add_segment(step, random_tokens(tokens), 0, tables.front(), config_.block_size);
  for (int32_t offset = tokens - samples; offset < tokens; ++offset) add_sample(step, offset);
  return step;
}

StepResult Rig::run(const Step& step, const std::function<void()>& pass) {
  ops_->launch(step, pass);
  StepResult result;
  must(ops_->collect(result));
  return result;
}

}  // namespace takt
