#include "rpc/calls/library_copies.h"

#include <link.h>

#include <span>
#include <string_view>
#include <vector>

#include "base/fork.h"
#include "base/mutex.h"
#include "base/text.h"

namespace rollcall::detail {
namespace {

// Each copy of the library leaves an ELF note in the file that it is linked into. Unlike a symbol, a note can
// be found however that file was linked, stripped or loaded.
struct LibraryNote {
  ElfW(Nhdr) header;
  char name[12];
};

constexpr std::string_view kNoteName = "rollcall";

[[gnu::used, gnu::section(".note.rollcall"), gnu::aligned(4)]] const LibraryNote kLibraryNote{
    {kNoteName.size() + 1, 0, 1}, "rollcall"};

int note_if_marked(dl_phdr_info* file, std::size_t, void* files) {
  const std::string_view mark(reinterpret_cast<const char*>(&kLibraryNote), sizeof kLibraryNote);
  for (const ElfW(Phdr) & segment : std::span(file->dlpi_phdr, file->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const std::string_view notes(reinterpret_cast<const char*>(file->dlpi_addr + segment.p_vaddr),
                                 segment.p_memsz);
    if (notes.find(mark) == std::string_view::npos) continue;
    static_cast<std::vector<std::string>*>(files)->push_back(*file->dlpi_name != '\0' ? quote(file->dlpi_name)
                                                                                      : "the program");
  }
  return 0;
}

// How many files the loader has ever loaded and unloaded, which it reports with each of them.
std::uint64_t count_loader_events() {
  std::uint64_t events = 0;
  const auto read_first = [](dl_phdr_info* file, std::size_t, void* count) {
    *static_cast<std::uint64_t*>(count) = file->dlpi_adds + file->dlpi_subs;
    return 1;
  };
  ::dl_iterate_phdr(read_first, &events);
  return events;
}

struct CachedAdvice {
  Mutex mutex;
  std::uint64_t loader_events ROLLCALL_GUARDED_BY(mutex) = 0;
  std::string text ROLLCALL_GUARDED_BY(mutex);
};

std::string search_for_copies() {
  std::vector<std::string> files;
  ::dl_iterate_phdr(note_if_marked, &files);
  if (files.size() < 2) return "";
  return concat(
      "; ", files[0], " and ", files[1],
      " each hold a copy of rollcall, and so do not share a job: build rollcall with -DBUILD_SHARED_LIBS=ON, "
      "and link both to that");
}

}  // namespace

// The loader is never asked under the cache's lock: a plugin's constructor may call this while it is being
// loaded.
std::string advice_on_copies() {
  const std::uint64_t loader_events = count_loader_events();
  CachedAdvice& cached = per_process<CachedAdvice>();
  MutexLock lock(cached.mutex);
  if (cached.loader_events == loader_events) return cached.text;
  lock.unlock();
  std::string text = search_for_copies();
  lock.lock();
  cached.loader_events = loader_events;
  return cached.text = std::move(text);
}

}  // namespace rollcall::detail
