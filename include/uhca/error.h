/* Why a call of libuhca.so has failed. */
#ifndef UHCA_ERROR_H
#define UHCA_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* A sentence about the calling thread's last failure, valid until its next. Empty before any. */
const char* uhca_last_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
