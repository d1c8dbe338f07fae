#pragma once

// The C++ API's Model, for python/octavo/_engine.py. Arguments and results are JSON.

#include <cstdint>

extern "C" {

/// Holds a model from the method "load" until "close". Threads may share it.
struct OctavoEngine;

/// The caller's side of one call.
struct OctavoCaller {
  int32_t gave_up;                                 ///< any thread may set it, and the call then fails soon
  int32_t (*on_chunk)(const char* chunk);          ///< returns whether that request goes on; may be null
  void (*on_log)(int32_t kind, const char* line);  ///< takes a LineKind; null for standard error
};

const char* octavo_version();

int32_t octavo_engine_new(OctavoEngine** engine);
int32_t octavo_engine_free(OctavoEngine* engine);

/// The result lasts until the thread's next call.
int32_t octavo_engine_call(OctavoEngine* engine, const char* method, const char* arguments, OctavoCaller* caller,
                           const char** result);
}
