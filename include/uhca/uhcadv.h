/*
 * Direct verbs of the uhca provider: what libibverbs' own structures have no room for.
 * Link with libuhca-rdmav34.so. The reference is docs/provider.md.
 *
 * Functions that return an errno value give EOPNOTSUPP for an object of another provider, and
 * EINVAL for a null argument.
 */
#ifndef UHCA_UHCADV_H
#define UHCA_UHCADV_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Whether this provider drives the device. */
bool uhcadv_is_supported(struct ibv_device* device);

enum uhcadv_chip {
    UHCADV_CHIP_TAVOR, /* any card in Tavor mode */
    UHCADV_CHIP_ARBEL, /* any mem-free card */
};

enum uhcadv_device_flags {
    UHCADV_DEVICE_MODEL = 1 << 0, /* the software HCA, not a card */
};

struct uhcadv_device_attr {
    uint64_t comp_mask; /* set to 0; for members to come */
    uint32_t chip;      /* enum uhcadv_chip */
    uint32_t flags;     /* enum uhcadv_device_flags */
    void* uar;          /* the write-only doorbell page, or NULL where doorbells are calls */
};

/* Returns 0 or an errno value. */
int uhcadv_query_device(struct ibv_context* context, struct uhcadv_device_attr* attr);

struct uhcadv_wc {
    struct ibv_wc wc; /* wc.qp_num is valid whatever the status */
    uint8_t port_num; /* and so is this: the port of that QP */
    uint8_t reserved[7];
};

/* As ibv_poll_cq. Returns the number of completions, or a negated errno value. */
int uhcadv_poll_cq(struct ibv_cq* cq, int num_entries, struct uhcadv_wc* wc);

/* The port of the current completion, between ibv_start_poll and ibv_end_poll. Otherwise as the
 * ibv_wc_read_ calls. Gives 0 for another provider's CQ. */
uint8_t uhcadv_wc_read_port_num(struct ibv_cq_ex* cq);

/* Offsets in the doorbell page. */
enum uhcadv_doorbell {
    UHCADV_DOORBELL_NONE = 0,
    UHCADV_DOORBELL_SEND = 0x10,
    UHCADV_DOORBELL_RECV = 0x18,
    UHCADV_DOORBELL_CQ = 0x20,
};

struct uhcadv_wq {
    void* buf;         /* the first WQE */
    __be32* dbrec;     /* the two words of the doorbell record; NULL on Tavor */
    uint32_t wqe_cnt;  /* a power of two on Arbel only; 0 for the RQ of a QP with an SRQ */
    uint32_t stride;   /* in bytes */
    uint32_t offset;   /* the first WQE's address in links, doorbells and CQEs */
    uint32_t doorbell; /* enum uhcadv_doorbell; Arbel's RQ has none */
};

struct uhcadv_qp {
    uint64_t comp_mask; /* set to 0; for members to come */
    struct uhcadv_wq sq;
    struct uhcadv_wq rq;
};

/* Returns 0 or an errno value. The result holds until the QP is destroyed. */
int uhcadv_query_qp(struct ibv_qp* qp, struct uhcadv_qp* out);

struct uhcadv_cq {
    uint64_t comp_mask; /* set to 0; for members to come */
    void* buf;          /* the first of cqe_cnt entries of 32 bytes */
    __be32* set_ci_db;  /* the consumer record; NULL on Tavor */
    __be32* arm_db;     /* the arm record; NULL on Tavor */
    uint32_t cqe_cnt;
    uint32_t cqn;
};

/* Returns 0 or an errno value. The result holds until the CQ is resized or destroyed. */
int uhcadv_query_cq(struct ibv_cq* cq, struct uhcadv_cq* out);

/* Rings a doorbell, on a card or on the model, after all earlier stores. The words are in host
 * order. Returns 0 or an errno value. */
int uhcadv_ring_doorbell(struct ibv_context* context, uint32_t doorbell, uint32_t word0,
                         uint32_t word1);

/* The low half of the resource_type that a parent domain's allocator receives. The high half is
 * RDMA_DRIVER_MTHCA. */
enum uhcadv_res_type {
    UHCADV_RES_TYPE_QP = 1,
    UHCADV_RES_TYPE_SRQ = 2,
    UHCADV_RES_TYPE_CQ = 3,
};

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
