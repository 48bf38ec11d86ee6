#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/endpoint.h"

// The file in which rank 0 leaves its store's address under file://.
namespace rollcall::detail {

struct AddressRecord {
  /// Never empty. Rank 0 cannot know which of its addresses the other hosts reach.
  std::vector<Endpoint> endpoints;

  /// A random word that is also a key in the store. A store that lacks it is some other job's.
  std::string nonce;

  bool operator==(const AddressRecord&) const = default;
};

/// A record as one word, for launchers that pass it on, and back. Parsing throws invalid_argument.
std::string to_word(const AddressRecord& record);
AddressRecord parse_address_word(std::string_view word);

/// Nothing if the text is blank. Throws invalid_argument if it is anything else but a record.
std::optional<AddressRecord> parse_address_file(std::string_view text, const std::string& path);

/// Nothing if the file is missing or blank.
std::optional<AddressRecord> read_address_file(const std::string& path);

/// Replaces the file in one step, so that no reader sees half of it.
void write_address_file(const std::string& path, const AddressRecord& record);

/// Removes the file, unless it has been replaced since.
void remove_address_file(const std::string& path, const AddressRecord& record) noexcept;

}  // namespace rollcall::detail
