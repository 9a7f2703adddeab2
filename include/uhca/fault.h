/*
 * Faults for a program's own tests, on the fabric that `uhca run` has put it on.
 * Link with libuhca.so. The reference is docs/debugging.md.
 *
 * A call that adds a fault returns its number, which is above 0, once it is in force. It lasts
 * until it is cleared or the fabric ends. On failure each call returns -1, and sets errno and
 * uhca_last_error(). All are thread-safe.
 */
#ifndef UHCA_FAULT_H
#define UHCA_FAULT_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <infiniband/verbs.h>
#include <stdint.h>
#include <uhca/error.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum uhca_link_fault_kind {
    UHCA_FAULT_DROP,
    UHCA_FAULT_DUPLICATE,
    UHCA_FAULT_CORRUPT,
    UHCA_FAULT_DELAY,
    UHCA_FAULT_RATE,
};

enum uhca_fault_traffic { UHCA_TRAFFIC_ALL, UHCA_TRAFFIC_DATA, UHCA_TRAFFIC_MANAGEMENT };

struct uhca_link_fault {
    uint64_t comp_mask;       /* set to 0; for members to come */
    const char* link;         /* "NODE:PORT"; "NODE" for all its links; NULL for the caller's */
    uint32_t kind;            /* enum uhca_link_fault_kind */
    uint32_t traffic;         /* enum uhca_fault_traffic */
    double share;             /* of the packets, from 0 to 1; a rate limit applies to all */
    uint64_t seed;            /* the same seed picks the same packets */
    uint64_t delay_us;        /* for UHCA_FAULT_DELAY */
    uint64_t bits_per_second; /* for UHCA_FAULT_RATE */
};

int64_t uhca_fault_link(const struct uhca_link_fault* fault);

/* The nth send request from now on, counting from 1, has no effect and fails with this status. */
int64_t uhca_fault_fail_request(const struct ibv_qp* qp, uint32_t nth, enum ibv_wc_status status);

/* Raises IBV_EVENT_CQ_ERR and fails the CQ's QPs. Clearing does not mend the CQ. */
int64_t uhca_fault_overrun_cq(const struct ibv_cq* cq);

/* Raises IBV_EVENT_DEVICE_FATAL on a host, or with NULL on the caller's. Once the fault is cleared,
 * the device can be opened again. */
int64_t uhca_fault_fatal(const char* node);

/* How many packets, requests or CQs the fault has hit. */
int64_t uhca_fault_hits(int64_t fault);

/* Both return 0. */
int uhca_fault_clear(int64_t fault);
int uhca_fault_clear_all(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
