#pragma once

#include "isa/decoder.h"

// The instruction set, a group to a file. Each function decodes the instruction and returns true,
// or returns false if the opcode belongs to another group.
namespace takt::emulator {

bool decode_integer(Decoder& decoder);
bool decode_bitwise(Decoder& decoder);
bool decode_floating(Decoder& decoder);
bool decode_comparison(Decoder& decoder);
bool decode_conversion(Decoder& decoder);
bool decode_data_movement(Decoder& decoder);
bool decode_atomic(Decoder& decoder);
bool decode_warp_exchange(Decoder& decoder);
bool decode_synchronisation(Decoder& decoder);
bool decode_mbarrier(Decoder& decoder);
bool decode_async_copy(Decoder& decoder);
bool decode_mma(Decoder& decoder);
bool decode_wgmma(Decoder& decoder);

struct Opcode {
  std::string_view name;
  void (*decode)(Decoder&);
};

inline bool dispatch(Decoder& decoder, std::initializer_list<Opcode> opcodes) {
  for (const Opcode& opcode : opcodes) {
    if (opcode.name != decoder.opcode()) continue;
    opcode.decode(decoder);
    return true;
  }
  return false;
}

}  // namespace takt::emulator
