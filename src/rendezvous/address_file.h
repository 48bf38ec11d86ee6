#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/endpoint.h"

// The file in which rank 0 leaves its store's address under file://.
namespace rollcall::detail {

struct AddressRecord {
  Endpoint endpoint;

  /// A random word that is also a key in the store. If the store at `endpoint` lacks it, the file is stale.
  std::string nonce;

  bool operator==(const AddressRecord&) const = default;
};

/// Nothing if the text is blank. Throws invalid_argument if it is anything else but a record.
std::optional<AddressRecord> parse_address_file(std::string_view text, const std::string& path);

/// Nothing if the file is missing or blank.
std::optional<AddressRecord> read_address_file(const std::string& path);

/// Replaces the file in one step, so that no reader sees half of it.
void write_address_file(const std::string& path, const AddressRecord& record);

/// Removes the file, unless it has been replaced since.
void remove_address_file(const std::string& path, const AddressRecord& record) noexcept;

}  // namespace rollcall::detail
