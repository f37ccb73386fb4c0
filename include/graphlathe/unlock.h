/* Unlocks a sealed or obfuscated model into memory, from plain C, for an application that has its own ONNX Runtime. */
#ifndef GRAPHLATHE_UNLOCK_H
#define GRAPHLATHE_UNLOCK_H

#include <stddef.h> /* NOLINT(modernize-deprecated-headers) */

#include "graphlathe/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/** What an unlocked model calls its external data. */
#define LATHE_DATA_NAME "model.onnx.data"

/** An unlocked model, or the reason why there is none. */
struct lathe_unlocked;

/** Unlocks an ONNX file that is sealed, obfuscated, both or neither. `key` is the text of a key file; it, `password`
    and `predicate` are each NULL where the model does not need them. The result is freed by `lathe_unlocked_free`.
    It is NULL only if memory ran out, and the functions below take that too. */
LATHE_API struct lathe_unlocked* lathe_unlock_file(const char* path, const char* key, const char* password,
                                                   const char* predicate);
/** As `lathe_unlock_file`, from a file's content, which is not needed afterwards. */
LATHE_API struct lathe_unlocked* lathe_unlock_bytes(const void* bytes, size_t size, const char* key,
                                                    const char* password, const char* predicate);

/** NULL on success; otherwise a stable code, such as `wrong-key` or `damaged-file`. */
LATHE_API const char* lathe_unlocked_error(const struct lathe_unlocked* unlocked);
/** NULL on success; otherwise the cause, for people. */
LATHE_API const char* lathe_unlocked_message(const struct lathe_unlocked* unlocked);

/** The ONNX file, for ONNX Runtime's `CreateSessionFromArray`, with its length in `*size`. NULL after a failure. */
LATHE_API const void* lathe_unlocked_onnx(const struct lathe_unlocked* unlocked, size_t* size);
/** NULL unless the model passes 2 GB. Then it is the file `LATHE_DATA_NAME`, for ONNX Runtime's
    `AddExternalInitializersFromFilesInMemory`, with its length in `*size`. */
LATHE_API const void* lathe_unlocked_data(const struct lathe_unlocked* unlocked, size_t* size);

/** Wipes and frees the model. Pointers that the functions above gave end with it. */
LATHE_API void lathe_unlocked_free(struct lathe_unlocked* unlocked);

#ifdef __cplusplus
}
#endif

#endif
