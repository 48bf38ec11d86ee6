#pragma once

// Whether this file is compiled with AddressSanitizer or with ThreadSanitizer. GCC says so with a macro, and
// Clang with __has_feature, which GCC lacks before version 14.

#ifdef __has_feature
#define ROLLCALL_DETAIL_HAS_FEATURE(name) __has_feature(name)
#else
#define ROLLCALL_DETAIL_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || ROLLCALL_DETAIL_HAS_FEATURE(address_sanitizer)
#define ROLLCALL_DETAIL_ASAN 1
#else
#define ROLLCALL_DETAIL_ASAN 0
#endif

#if defined(__SANITIZE_THREAD__) || ROLLCALL_DETAIL_HAS_FEATURE(thread_sanitizer)
#define ROLLCALL_DETAIL_TSAN 1
#else
#define ROLLCALL_DETAIL_TSAN 0
#endif
