#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "json_object.h"
#include "takt/core/status.h"
#include "takt/model/tensor.h"

// Checkpoints whose matrices are stored in FP8. Each has a second tensor with its scales.

namespace takt {

// Accepts a config.json with no quantization_config, or with one for FP8. Refuses any other by
// name.
Status check_quantization(const JsonObject& config);

// Whether the tensor is a scale that was calibrated for activations or the KV cache. None is needed
// to recover the weights, and takt finds its own for each token.
bool is_activation_scale(const std::string& name);

// How many rows and columns of a matrix share a scale, from the shape that the scales are stored
// in.
Result<TensorScales> layout_of_scales(std::span<const int64_t> shape, int32_t rows,
                                      int32_t columns);

}  // namespace takt
